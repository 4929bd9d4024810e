"""What is known about particular programs. No list here is complete, so none ever allows a call by itself."""

import re


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHELLS = _names("sh bash dash zsh ksh mksh ash csh tcsh fish nu busybox pwsh powershell cmd wsl")
INTERPRETERS = _names(
    "python pypy ipython py node nodejs deno bun tsx ts-node perl ruby irb php lua luajit rscript julia "
    "pythonw jruby r java jshell kotlin scala groovy clojure swift elixir iex erl ghci runghc guile racket "
    "octave zx gsed tclsh expect osascript awk gawk mawk sed ed ex vi vim nvim emacs gdb lldb "
    "sqlite psql mysql mongosh redis-cli"
)
# These run the command that their arguments or their input give.
LAUNCHERS = _names(
    "sudo doas su runuser pkexec env xargs parallel nohup nice ionice timeout time watch setsid stdbuf flock "
    "chroot unshare nsenter strace script at batch crontab entr ssh scp sftp rsync mosh adb tmux screen "
    "sudo-rs gosu gtimeout caffeinate dotenv "
    "eval exec source . command builtin hyperfine nix-shell concurrently nodemon watchexec"
)
# These paste their arguments into a script for a shell.
TASK_RUNNERS = _names("make gmake just task rake npm npx pnpm pnpx yarn bunx composer")
# These treat their arguments as data, even an argument that names a program.
READERS = _names(
    "echo printf cat head tail wc grep egrep fgrep ls stat du df diff cmp cut tr nl jq which type test "
    "pwd basename dirname realpath pgrep ps sleep true false cd"
)
FILE_CHANGERS = _names(
    "rm rmdir unlink shred mv cp ln dd tee sponge split truncate install chmod chown chgrp patch tar cpio"
)
DIRECTORY_CHANGERS = _names("cd chdir pushd")
# The builtins and keywords of bash, dash and zsh that can change what later commands do, or run text as code.
SHELL_BUILTINS = _names(
    ". - [ alias autoload bg bind bindkey break builtin bye caller command compadd compgen complete compopt "
    "continue coproc declare dirs disable disown emulate enable end eval exec exit export fc fg float "
    "foreach functions getln getopts hash history integer jobs let limit local logout mapfile nocorrect "
    "noglob popd print printf private pushln r read readarray readonly rehash repeat return sched set "
    "setopt shift shopt source suspend test time trap typeset ulimit umask unalias unfunction unhash unlimit "
    "unset unsetopt vared wait zcompile zformat zle zmodload zparseopts zregexparse zstyle "
    "case do done elif else esac fi for function if in select then until while"
)

# A free-threaded Python has a `t` after its version.
_VERSION = re.compile(r"(?<![\d.])[\d.]++(?:(?<=\.\d\d)t)?\Z")
_RUN_OTHERS = SHELLS | INTERPRETERS | LAUNCHERS | TASK_RUNNERS
# Arguments by which any program may take a command: `docker exec`, `find -exec`, `tar --to-command=…`.
_TAKES_A_COMMAND = re.compile(
    r"(?:exec|shell|foreach|--?(?:[a-z-]*(?:exec|execdir|command|cmd|program|pager|editor|shell|entrypoint)"
    r"|ok|okdir|pre|rsh|eval|config|checkpoint-action))(?:=.*)?",
    re.DOTALL,
)
_GIT_TAKES_A_COMMAND = re.compile(
    r"-c|-[a-zA-Z]*O.*|--op.*|config|rebase|bisect|submodule|(?:diff|merge)tool|filter-branch|send-email"
    r"|clone|fetch|pull|push|ls-remote|archive",
    re.DOTALL,
)
# A sed option or script that only prints some lines, or replaces text.
_HARMLESS_SED = re.compile(r"-[nEr]|\d+(?:,(?:\d+|\$))?[pdq]|s/[^/\n\[]*(?<!\\)/[^/\n]*(?<!\\)/g?")


def name_of(word: str) -> str:
    """Return a program's bare name, such as `python` for `/usr/bin/python3.12`."""
    name = word.replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")
    return _VERSION.sub("", name) or name


def runs_its_text(words: list[str]) -> bool:
    """Whether the command may hand its arguments or its input to a second shell, or run them as code."""
    program, arguments = name_of(words[0]), words[1:]
    if program in READERS or (program == "sed" and all(map(_HARMLESS_SED.fullmatch, arguments))):
        return False
    if program == "python" and arguments[:2] in (["-m", "pytest"], ["-m", "json.tool"]):
        return runs_its_text(arguments[1:])
    names = [program, *(name_of(word) for word in arguments if word.strip("./"))]
    return (
        not _RUN_OTHERS.isdisjoint(names)
        or any(map(_TAKES_A_COMMAND.fullmatch, arguments))
        or ("git" in names and any(map(_GIT_TAKES_A_COMMAND.fullmatch, arguments)))
    )


def stores_its_input(words: list[str], has_glob: bool) -> bool:
    """Whether the command may write its piped input to a file, or open that input as a file."""
    program, arguments = name_of(words[0]), words[1:]
    if program == "sort":
        return has_glob or any(re.match(r"-[a-zA-Z]*o|--o", word) for word in arguments)
    if program == "uniq":
        return has_glob or any(word in ("-", "--") or not word.startswith("-") for word in arguments)
    if program == "git":
        return not {"apply", "am", "fast-import"}.isdisjoint(arguments)
    opens_input = any(re.search(r"/(?:stdin|fd/0)$", word) for word in arguments)
    return program in FILE_CHANGERS or (opens_input and program not in READERS)


def changes_the_shell(words: list[str]) -> bool:
    """Whether the command may change what later commands do, as `printf -v PATH .` does."""
    match words:
        case ["printf", layout, *_]:
            # zsh evaluates the argument of `%d` as arithmetic, which can assign.
            return not re.fullmatch(r"(?!-)(?:[^%\\]|%[s%]|\\[nt])*+", layout)
        case ["test", *arguments]:
            return not {"-v", "-t", "-R"}.isdisjoint(arguments)
        case ["command", "-v", _]:
            return False
    return words[0] in SHELL_BUILTINS or words[0].startswith("%")
