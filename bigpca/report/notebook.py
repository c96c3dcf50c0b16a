from bigpca.report.summary import model_html as model_html
