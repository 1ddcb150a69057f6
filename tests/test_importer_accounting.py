"""The importer's rule: every pip install is taken, or skipped with a reason."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.dockerfiles import Imported

SPELLINGS = [
    "pip install",
    "pip3 install -U --no-cache-dir",
    "pip3.11 --timeout 60 install",
    "python -m pip install",
    "python3 -I -mpip install",
    "/opt/venv/bin/python3 -m pip -q install",
    '"$VENV/bin/pip" install',
    "$PYTHON -m pip install",
    "uv pip install --system",
    "uv --no-cache pip install --python /usr/bin/python3",
    "python -m uv pip install",
    "sudo -H pip install",
    "env A=1 pip install",
    "MAX_JOBS=4 pip install",
    "conda run -n env pip install",
    "poetry run python -m pip install",
]
# Each holds one command. With these it certainly runs.
RUNS = [
    "{}",
    "apt-get update && {} && rm -rf /tmp/x",
    "{} || true",
    "({})",
    "{{ {}; }}",
    "{} 2>&1 | tee log",
    "if [ 1 = 1 ]; then {}; fi",
    "case a in b) ;; a) {};; esac",
    "for n in 1 2; do {}; done",
    "[ -z x ] || {{ {}; }}",
    "step() {{ {}; }}; step",
]
# With these it does not, or that cannot be known.
DOUBTFUL = [
    "if [ 1 = 2 ]; then {}; fi",
    "if [ -d /opt ]; then {}; fi",
    "if command -v gcc; then true; else {}; fi",
    'case "$(uname)" in Linux) {};; esac',
    "[ -n $MYSTERY ] && {{ {}; }}",
    "make || {{ {}; }}",
    "while read line; do {}; done",
    "unused() {{ {}; }}",
    "(exit 0; {})",
    "OUT=$({} )",
]
# Each takes the bare command, and hides it from the importer or makes it install nothing.
OPAQUE = ["retry {}", "{} --dry-run", "{} --target /x", "{} --no-index", "{} --novel x", "ssh h {}"]
INSTRUCTIONS = {
    "RUN {}": True,
    "run --mount=type=cache,target=/c \\\n  # note\n  {}": True,
    "RUN <<EOF\nset -e\n{}\nEOF": True,
    "RUN bash <<'EOF'\n{}\nEOF": True,
    "RUN cat > later.sh <<EOF\n{}\nEOF": False,
    "COPY <<EOF /later.sh\n{}\nEOF": False,
    "CMD {}": False,
    "ONBUILD RUN {}": False,
}
NOISE = ["", "ARG A=x # it's", "ENV B=é C='d e'", "LABEL a=<<b", "NONSENSE (", "RUN echo '", "USER"]

installs = st.tuples(
    st.sampled_from(NOISE),
    st.sampled_from(list(INSTRUCTIONS)[:1] * 6 + list(INSTRUCTIONS)),
    st.lists(st.sampled_from(RUNS + DOUBTFUL), max_size=2, unique=True),
    st.sampled_from(["{}"] * 12 + OPAQUE),
    st.sampled_from(SPELLINGS),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("accounting")


@pytest.mark.slow
@settings(max_examples=150)
@given(st.lists(installs, min_size=1, max_size=4))
def test_every_install_is_taken_or_skipped_with_a_reason(folder, chosen):
    lines, taken, skipped = ["FROM x"], [], []
    for number, (noise, instruction, wrappers, opaque, spelling) in enumerate(chosen):
        command = opaque.format(f"{spelling} package{number}")
        for wrapper in wrappers:
            command = wrapper.format(command)
        first = len(lines) + 2
        lines += [noise, *instruction.format(command).split("\n")]
        if INSTRUCTIONS[instruction] and opaque == "{}" and set(wrappers) <= set(RUNS):
            taken.append(f"package{number}")
        else:
            skipped.append(range(first, len(lines) + 1))
    imported = Imported(folder, "\n".join(lines))
    assert imported.requirements == taken
    for span in skipped:
        assert any(f"Dockerfile, line {line}: " in imported.skipped for line in span)


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*"'\"`(){}[]|&;<>$\\=é ", "if ", "fi", "case ", "do "]), max_size=6),
    st.data(),
)
def test_broken_shell_syntax_never_hides_an_install(folder, junk, data):
    cut = data.draw(st.integers(0, len(junk)))
    before, after = "".join(junk[:cut]), "".join(junk[cut:])
    imported = Imported(folder, f"FROM x\nRUN {before} pip install wanted {after}\n")
    assert "wanted" in imported.requirements or "line 2: " in imported.skipped


def test_a_quote_that_never_closes_after_a_letter_of_two_bytes(folder):
    assert "line 2: " in Imported(folder, 'FROM x\nRUN pip install wanted {"é\n').skipped


@pytest.mark.parametrize(
    ("download", "file"),
    [
        ("wget {}", "lib-1-py3-none-any.whl"),
        ("wget -q -P dist {}", "dist/lib-1-py3-none-any.whl"),
        ("wget {} -qO lib-2-py3-none-any.whl", "lib-2-py3-none-any.whl"),
        ("curl -fsSLO {}", "lib-1-py3-none-any.whl"),
        ("curl --output lib-2-py3-none-any.whl {}", "lib-2-py3-none-any.whl"),
    ],
)
def test_a_downloaded_wheel_is_skipped_with_its_address(folder, download, file):
    address = "https://example.invalid/lib-1-py3-none-any.whl"
    clone = "RUN git clone https://example.invalid/app /app\nWORKDIR /app"
    text = f"FROM x\n{clone}\nRUN {download.format(address)}\nRUN pip install ./{file}\n"
    assert f"is downloaded from {address}" in Imported(folder, text).skipped


def test_wget_unquotes_the_name_of_a_wheel(folder):
    download = "wget https://example.invalid/lib-1%2Ba-py3-none-any.whl"
    text = f"FROM x\nRUN {download} && pip install lib-1+a-py3-none-any.whl\n"
    assert "is downloaded from" in Imported(folder, text).skipped


def test_the_advice_keeps_the_other_commands_of_a_run_that_is_partly_skipped(folder):
    run = "RUN apt-get install -y git && pip install wanted && pip install /opt/other"
    advice = Imported(folder, f"FROM x\n{run}\n").advice
    assert "replace the pip commands of the RUN at Dockerfile, line 2, except for" in advice
