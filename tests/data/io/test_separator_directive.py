import pytest

from adapted_dbn import InputError, load_dataset


@pytest.mark.parametrize("template", ["sep={}\n", '\ufeff"sep={}"\r\n', "SEP={0}{0}{0}\n"])
@pytest.mark.parametrize(("separator", "flag"), [(",", ","), (";", "';'"), ("\t", "tab")])
def test_the_error_names_the_directive_and_flags_that_skip_it(write, template, separator, flag):
    rows = "".join(f"{index % 7},{index % 5},{'ab'[index % 2]}\n" for index in range(40))
    path = write(template.format(separator) + f"u,v,kind\n{rows}".replace(",", separator))
    with pytest.raises(InputError, match=f"line 1 is Excel's .*sep=.*={flag} --header=2"):
        load_dataset(path)
    assert load_dataset(path, separator=flag.strip("'"), header="2").feature_names == ("u", "v")
