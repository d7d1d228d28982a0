import re


def test_tour(run_python):
    printed = run_python("import runpy; runpy.run_module('calib_fast', run_name='__main__')")
    assert abs(float(re.search(r"Hl = ([\d.]+)", printed)[1]) - 750) < 2
    assert float(re.search(r"within (\S+) of", printed)[1]) < 1e-10
    assert len(re.findall(r"\dx$", printed, re.MULTILINE)) == 5
