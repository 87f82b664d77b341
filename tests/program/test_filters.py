import pytest

from stackelberg_core.program.filters import Filter


@pytest.mark.parametrize(
    ("name", "secret"),
    [
        ("email", "a.b+c@mail.example.org"),
        ("phone", "+44 (20) 7946-0958"),
        ("phone", "(555) 010-4477"),
        ("card", "4111 1111 1111 1111"),
        ("url", "https://example.org/a?b=c"),
        ("key", "sk-abcdefghijklmnopqrstuvwx"),
        (r"order \d+", "ORDER 77"),
    ],
)
def test_redacts_only_its_own_kind(name, secret):
    rest = "on 2027-01-02 10:30, for 1,200.50"
    assert Filter(redact=name, replacement=r"\1").apply(f"see {secret} {rest}") == rf"see \1 {rest}"
    assert [Filter(block=name).apply(text) for text in (rest, f"{secret} {rest}")] == [rest, "[removed]"]


def test_filters_cover_all_that_a_program_returns_and_csv_cannot_run(cli, shop, tmp_path):
    shop.models["task"] = lambda _: "=1+1 mail me@example.org"
    spec = shop.write_spec(tmp_path, filters=[{"redact": "email"}])
    assert "example.org" not in str(cli("run", spec, "x", "--json"))
    (tmp_path / "new.csv").write_text("input,size\n@SUM(A1),-3\n")
    cli("run", spec, "--data", "new.csv", "--csv", "out.csv")
    assert (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()[
        1
    ] == """"'@SUM(A1)","-3","'=1+1 mail [removed]",\"\""""
    cli("sql", """SELECT count(*) AS "+n", -1.5, ' =cmd' FROM audit""", "--csv", "out.csv")
    header, row = (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()
    assert (header[:5], row) == ('"\'+n"', '2,-1.5,"\' =cmd"')
    assert "not a regular expression" in cli("run", shop.write_spec(tmp_path, filters=[{"block": "("}]), "x", status=2)
