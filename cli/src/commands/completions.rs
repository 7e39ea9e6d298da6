//! `retain completions`

use anyhow::Result;
use clap_complete::Shell;

use crate::args::shared::FormatArg;
use crate::console::exit::Exit;

/// The commands that take ids, besides `trash purge`.
const TAKE_IDS: [&str; 6] = ["show", "export", "keep", "rm", "restore", "unarchive"];

/// Print the completion script for a shell.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The shell.
    shell: Shell,
    #[command(flatten)]
    output: FormatArg,
}

pub(super) fn run(args: Args, mut retain: clap::Command) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut retain, "retain", &mut script);
    args.output.show_text("script", &with_ids(args.shell, &retain, String::from_utf8(script)?))?;
    Ok(Exit::Done)
}

/// Adds the completion of sessions' ids, which the script asks `retain ls` for.
fn with_ids(shell: Shell, retain: &clap::Command, script: String) -> String {
    match shell {
        Shell::Bash => {
            let commands = TAKE_IDS.into_iter().filter_map(|name| retain.find_subcommand(name));
            let flags = commands.flat_map(flags_with_values).collect::<Vec<_>>().join("|");
            script + BASH_IDS.replace("COMMANDS", &TAKE_IDS.join("|")).replace("FLAGS", &flags).as_str()
        }
        Shell::Fish => script + FISH_IDS.replace("COMMANDS", &TAKE_IDS.join(" ")).as_str(),
        Shell::Zsh => {
            let is_id = |line: &str| line.contains(":id -- ") || line.contains(":ids -- ");
            let line = |line: &str| if is_id(line) { line.replace(":_default'", ":_retain_ids'") } else { line.into() };
            script.split_inclusive('\n').map(line).collect::<String>().replacen("_retain() {", ZSH_IDS, 1)
        }
        _ => script,
    }
}

fn flags_with_values(command: &clap::Command) -> impl Iterator<Item = String> {
    let flags = command.get_arguments().filter(|flag| flag.get_action().takes_values());
    flags
        .flat_map(|it| [it.get_long().map(|long| format!("--{long}")), it.get_short().map(|short| format!("-{short}"))])
        .flatten()
}

/// An id is untrusted, so it is quoted and never given to `compgen -W`, which would expand it. Bash replaces only what
/// follows the last `:` or `=` of a word.
const BASH_IDS: &str = r#"
_retain_with_ids() {
    _retain "$@"
    local id line=${COMP_LINE:0:COMP_POINT}
    local word=${line##* }
    local typed=${word%"$2"}
    [[ $line =~ ^[^\ ]+\ +(COMMANDS|trash\ +purge)\  && $word != -* && ! $3 =~ ^(FLAGS)$ ]] || return 0
    COMPREPLY=()
    while IFS= read -r id; do
        [[ $id == "$word"* ]] && printf -v id %q "${id#"$typed"}" && COMPREPLY+=("$id")
    done < <(retain ls --ids 2>/dev/null)
    return 0
}
complete -F _retain_with_ids -o bashdefault -o default retain
"#;

const FISH_IDS: &str = r#"complete -c retain -n "__fish_seen_subcommand_from COMMANDS purge" -f -a "(retain ls --ids 2>/dev/null)"
"#;

const ZSH_IDS: &str = r#"_retain_ids() {
    compadd -- ${(f)"$(retain ls --ids 2>/dev/null)"}
}

_retain() {"#;
