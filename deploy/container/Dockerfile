# From the checkout:
#
#   docker build -f deploy/container/Dockerfile -t bigpca .
#   docker run --rm --user "$(id -u)" -v "$PWD:/data" bigpca fit expression.zarr -k 20 -o results
ARG BASE=python:3.12-slim-bookworm
FROM ${BASE}

# The genetics extra brings pgenlib, which is under the LGPL.
ARG EXTRAS=all
COPY pyproject.toml README.md LICENSE /source/
COPY bigpca /source/bigpca
RUN pip install --no-cache-dir "/source[${EXTRAS}]" && rm -r /source && useradd --uid 1000 bigpca

# Any user may run the image, so caches go where all can write.
ENV HOME=/tmp
USER 1000
WORKDIR /data
ENTRYPOINT ["bigpca"]
CMD ["--help"]
