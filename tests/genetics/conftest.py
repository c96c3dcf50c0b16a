import pytest

from tests.genetics.making import tool, write_vcf, write_vcz
from tests.samples import genotypes, write_bed


@pytest.fixture(scope="package")
def counts():
    return genotypes(101, 400)


@pytest.fixture(scope="package")
def formats(tmp_path_factory, counts):
    """A folder with `counts` as g.bed, g.pgen, z.pgen (with a .pvar.zst), g.vcf, g.vcf.gz, g.bcf, 2.vcz and 3.vcz."""
    folder = tmp_path_factory.mktemp("formats")
    write_bed(folder / "g.bed", counts)
    write_vcf(folder / "g.vcf", counts)
    tool("plink2", "--bfile", folder / "g", "--make-pgen", "--out", folder / "g")
    tool("plink2", "--vcf", folder / "g.vcf", "--make-pgen", "vzs", "--out", folder / "z")
    tool("bcftools", "view", folder / "g.vcf", "-Oz", "-o", folder / "g.vcf.gz")
    tool("bcftools", "view", folder / "g.vcf", "-Ob", "-o", folder / "g.bcf")
    for version in (2, 3):
        write_vcz(folder / f"{version}.vcz", counts, version)
    return folder
