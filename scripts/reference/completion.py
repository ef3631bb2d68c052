"""Completion for bash and zsh. It is static, so a key press starts no Python."""

import shlex

from reference.manual import MADE_BY

_BASH = """\
# {made_by}
_jobfit() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD - 1]}}
    local commands='' options='' valued=''
    # bash makes three words of --mode=value.
    [ "$word" != = ] || word=''
    [ "$before" != = ] || before=${{COMP_WORDS[COMP_CWORD - 2]}}
    COMPREPLY=()
    case "${{COMP_WORDS[*]:1:COMP_CWORD-1}} " in
{cases}
    esac
    # With no words to offer, bash completes file names.
    if [[ " $valued " == *" $before "* ]]; then
        [[ " $valued " =~ " $before ("([^\\)]*) ]] && commands=${{BASH_REMATCH[1]}} || return 0
    elif [[ $word == -* ]]; then
        commands="$options --help"
    fi
    mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$word")
}}
complete -o default -F _jobfit jobfit
"""


def _children(commands, words):
    return [command for command in commands if command.words[:-1] == words]


def bash(commands):
    def names(words):
        return " ".join(child.words[-1] for child in _children(commands, words))

    cases = [f"    ' ') commands='{names(())}' options=--version ;;"]
    for command in sorted(commands, key=lambda command: -len(command.words)):
        flags = [flag for parameter in command.parameters for flag in parameter.flags]
        valued = [
            f"{flag} ({' '.join(parameter.choices)})" if parameter.choices else flag
            for parameter in command.parameters
            for flag in parameter.flags
            if parameter.takes_value
        ]
        cases.append(
            f"    '{command.name} '*) commands='{names(command.words)}' "
            f"options='{' '.join(flags)}' valued='{' '.join(valued)}' ;;"
        )
    return _BASH.format(made_by=MADE_BY, cases="\n".join(cases))


def zsh(commands):
    lines = ["#compdef jobfit", f"# {MADE_BY}", "local -a names", 'case "${words[2,CURRENT-1]} " in']
    for words in ((), *(command.words for command in commands)):
        if children := _children(commands, words):
            described = " ".join(shlex.quote(f"{child.words[-1]}:{child.summary}") for child in children)
            lines.append(f"'{' '.join(words)} ') names=({described}); _describe command names ;;")
    for command in commands:
        if not _children(commands, command.words):
            count = len(command.words)
            lines.append(f"'{command.name} '*) shift {count} words; (( CURRENT -= {count} )); _arguments \\")
            lines += [f"    {shlex.quote(spec)} \\" for each in command.parameters for spec in _specs(each)]
            lines.append("    '--help[Describe this command.]' '*:file:_files' ;;")
    return "\n".join([*lines, "esac"]) + "\n"


def _specs(parameter):
    meaning = parameter.meaning.partition(". ")[0].translate({ord(mark): rf"\{mark}" for mark in "[]:\\"})
    action = f"({' '.join(parameter.choices)})" if parameter.choices else "_files"
    for flag in parameter.flags:
        if parameter.takes_value:
            yield f"*{flag}{'=' if flag.startswith('--') else '+'}[{meaning}]:value:{action}"
        else:
            yield f"{flag}[{meaning}]"
