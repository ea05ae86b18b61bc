"""The shell analyzer, checked against what bash really runs."""

import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ledger.adapters.hook.patches import apply_section
from ledger.adapters.hook.shell.analyzer import find_commands
from ledger.adapters.hook.shell.command_forms import list_command_forms
from ledger.adapters.hook.shell.files import find_accesses, find_discards
from ledger.errors import InvalidInput

PUSHES = [
    "git   push",
    "cd . && git push",
    "true;git push",
    "true\ngit push",
    "git \\\n push",
    "git pu\\\nsh",
    "true\n\\git push",
    "git -C . push",
    'git -C "my directory" -c a=b --no-pager push',
    "git -C $(pwd) push",
    "./git push",
    "'git' pu\"sh\"",
    "git $'p\\x75sh'",
    "git >/dev/null push origin 2>&1",
    "A='b c' git push",
    "nice -n 5 env -u B A=b timeout -s KILL 5 git push",
    "env -S 'git push'",
    "flock lock -c 'git push'",
    "time git push",
    "command git push",
    "bash -ec 'cd .; git push'",
    "bash -o pipefail -c 'git push'",
    "sh -c \"sh -c 'git -C . push'\"",
    "eval 'git' push",
    'eval "$(echo git push)"',
    "trap 'git push' EXIT",
    'echo "$(git push)"',
    'echo "a $(true) $(git push)"',
    "echo `git push`",
    "echo `echo \\`git push\\``",
    "echo ${A:-$(git push)}",
    "A=$(git push)",
    "export A=$(git push)",
    "cat <(git push)",
    "source <(echo git push)",
    "if true; then git push; fi",
    "case a in a) git push;; esac",
    "! git push",
    "f() { git push; }; f",
    "for verb in status push; do git $verb; done",
    'line="git push"; $line',
    "(git push) 2>&1 | tee log",
    "echo a | cat | cat\ngit push > log",
    "# don't\ngit push\n# won't",
    "cat <<EOF\nit's\nEOF\ngit push",
    "cat <<EOF && git push\ntext\nEOF",
    "cat <<EOF; git push\ntext\nEOF",
    "cat <<EOF\n  $(git push)\nEOF",
    "cat <<EOF\nrun `git push`\nEOF",
    "bash <<'EOF'\ngit push\nEOF",
    "cd . && sh -s <<-EOF\n\tgit push\n\tEOF",
    "cat <<'EOF' | sh\ngit push\nEOF",
    "sh <<< 'git push'",
    "echo 'git push' | bash",
    "printf 'true\\ngit push\\n' | sh",
    "echo origin | xargs -n 1 git push",
    "echo push | xargs git",
    "echo push | xargs -I{} sh -c 'git {}'",
    "find . -maxdepth 0 -exec git push {} \\;",
    " && ".join(["true"] * 2000 + ["git push"]),
]
MENTIONS = [
    "git status",
    "echo git push",
    "echo 'a; git push'",
    'echo "a && git push"',
    "echo '$(git push)'",
    'echo "\\$(git push)"',
    "true # ; git push",
    "git commit -m 'Fix\n\ngit push'",
    "git commit -F - <<EOF\ngit push\nEOF",
    "git commit -m \"$(cat <<'EOF'\nIt's done (at last)\ngit push\n`git push`\nEOF\n)\"",
    "cat > notes <<'EOF'\n$(git push)\nEOF",
    "cat <<EOF\n\\`git push\\`\nEOF",
    "git stash push",
    "git --no-pager stash push",
    "git log --grep push",
    "timeout 5 echo git push",
    "echo a | xargs -r echo git push",
    "find . -name git -o -name push",
    "command -v git push",
    "sh -c 'echo git push'",
    "echo git push | grep push",
    "'",
]


def has_push_command(script, dialect="bash"):
    return any(each.startswith("git push") for each in list_command_forms(find_commands(script, Path("/"), dialect)))


@pytest.mark.parametrize("script", [*PUSHES, *MENTIONS], ids=lambda script: script[:60])
def test_push_is_found_exactly_when_bash_runs_one(script, tmp_path):
    git = tmp_path / "git"
    git.write_text('#!/bin/sh\nwhile :; do case $1 in -[Cc]) shift 2;; -*) shift;; *) break;; esac; done\n: >"ran-$1"')
    git.chmod(0o700)
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    subprocess.run(["bash", "-c", script], cwd=tmp_path, env=environment, capture_output=True, input="")
    assert has_push_command(script) == (tmp_path / "ran-push").exists() == (script in PUSHES)


def test_adjacent_line_does_not_change_push_detection():
    for mention in filter("'".__ne__, MENTIONS):
        for script in (script for script in (*PUSHES, *MENTIONS) if 1 < len(script) < 1000):
            assert (
                has_push_command(f"{mention}\n{script}")
                == has_push_command(f"{script}\n{mention}")
                == (script in PUSHES)
            )


@pytest.mark.parametrize(
    "script",
    [
        "sudo -u me git push",
        "ssh -p 22 host 'cd x && git push'",
        "ssh host <<EOF\ngit push\nEOF",
        "uv run --with x git push",
        "mise exec node@26 -- git push",
        "env " + "A=b " * 40 + "git push",
        "watch -n 5 git push",
        "git -c alias.p=push p",
        "git submodule foreach --recursive 'git push'",
        "git rebase -x 'git push' main",
        "pwsh -NoProfile -Command 'git push'",
    ],
)
def test_push_is_found_behind_a_wrapper(script):
    assert has_push_command(script)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("git push", True),
        ("& 'C:\\Program Files\\Git\\git.exe' -C \"a b\" push", True),
        ("if ($ok) { Git push --force }", True),
        ('Write-Output "$(git push)"', True),
        ("$output = git push 2>&1", True),
        ("Invoke-Expression 'git push'", True),
        ("Start-Process git -ArgumentList 'push', 'origin'", True),
        ("bash -c 'git push'", True),
        ("Write-Output 'a; git push'", False),
        ("git commit -m @'\ngit push\n'@", False),
    ],
)
def test_powershell_is_parsed_as_powershell(script, expected):
    assert has_push_command(script, "powershell") == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cat a", "read a"),
        ("cat a 2>/dev/null && cat d/b", "read a, read d/b"),
        ("cat a | wc -l; head -1 d/b", "partial_read a, partial_read d/b"),
        ("x=$(cat a); cat a >/dev/null", ""),
        ("(cd d && cat b); cat a", "read d/b, read a"),
        ("sed -i.bak -e s/x/y/ a d/*", "edit a, edit d/b"),
        ("perl -pi -e s/x/y/ a", "edit a"),
        ('for name in a d/b; do sed -Ei s/x/y/ "$name"; done', "edit a, edit d/b"),
        ("echo x > a", "replace a"),
        ("cd d && cat <<EOF >b\nx\nEOF", "replace d/b"),
        ("echo x | sudo tee a", "replace a"),
        ("make &> a; make 2>&1 | tee -a d/b", "overwrite a, append d/b"),
        ("{ make; } >> a", "append a"),
        ("> a", "overwrite a"),
        ("cp a d", "overwrite d/a"),
        ("mv d/{b,c}", "overwrite d/c, edit d/b"),
        ("uv pip install -r a; npm rm a", ""),
        ("rm -f a $UNSET", "overwrite a"),
        ("ssh host 'rm a'; echo 'rm a > a'", ""),
    ],
)
def test_file_accesses(script, expected, tmp_path):
    (tmp_path / "d").mkdir()
    for name in ("a", "d/b"):
        (tmp_path / name).touch()
    accesses = (access for command in find_commands(script, tmp_path) for access in find_accesses(command))
    assert ", ".join(dict.fromkeys(f"{mode} {path.relative_to(tmp_path)}" for path, mode, _ in accesses)) == expected


@pytest.mark.parametrize(
    "script", ["echo " + "$(" * 2000 + ")" * 2000, "a=xx; " + "a=$a$a; " * 64], ids=["depth", "size"]
)
def test_script_past_the_limits_is_refused(script):
    with pytest.raises(InvalidInput, match="split it into several calls"):
        find_commands(script, Path("/"))


TOKENS = [
    *"git reset checkout stash clean --hard -- -f -c -C -I sh eval xargs ssh env find -exec cd cat echo printf".split(),  # noqa: SIM905
    *"rm mv tee sed -i apply_patch for in do done a a=b $a {a,b} ~ EOF <<EOF <<< < > >& | && ; $( <( ( ) { }".split(),  # noqa: SIM905
    *["'", '"', "`", "\\", "\n", "\0", "\ud800", "é", "''", "x" * 300, "Set-Content", "Start-Process", "-Path"],
]


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(TOKENS), max_size=12), st.sampled_from([" ", ""]), st.sampled_from(["bash", "powershell"])
)
def test_any_script_is_analyzed_or_refused(tokens, separator, dialect):
    with suppress(InvalidInput):
        commands = find_commands(separator.join(tokens), Path(__file__).parent, dialect)
        assert not any("\0" in spelling for spelling in list_command_forms(commands))
        for command in commands:
            assert all(access.path.is_absolute() for access in find_accesses(command))
            assert all(isinstance(discard, Path) or discard.pathspecs for discard in find_discards(command))


@given(st.lists(st.tuples(st.sampled_from(" +-"), st.sampled_from(["a", "b", ""])), min_size=1))
@settings(derandomize=True, deadline=None)
def test_patch_that_spans_a_file_yields_its_new_content(lines):
    lines = [(" ", "first"), *lines]
    old, new = ("".join(f"{text}\n" for sign, text in lines if sign != omitted) for omitted in "+-")
    section = "*** Update File: a\n@@\n" + "".join(f"{sign}{text}\n" for sign, text in lines) + "*** End Patch"
    assert apply_section(section, old.encode()) == new.encode()
    assert apply_section(section, b"other\n") is None
