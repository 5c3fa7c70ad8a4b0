def test_help_imports_only_the_console(run_command):
    result = run_command("cxr-explain", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" not in imported
    common = {name.rpartition(".")[2] for name in imported if name.startswith("studystats.common.")}
    assert common == {"console", "errors"}
