//! `retain completions`

use anyhow::Result;
use clap_complete::Shell;

use crate::args::shared::FormatArg;
use crate::console::exit::Exit;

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
    args.output.show_text("script", &with_ids(args.shell, String::from_utf8(script)?))?;
    Ok(Exit::Done)
}

/// Adds the completion of sessions' ids, which the script asks `retain ls` for.
fn with_ids(shell: Shell, script: String) -> String {
    match shell {
        Shell::Bash => script + BASH_IDS,
        Shell::Fish => script + FISH_IDS,
        Shell::Zsh => {
            let is_id = |line: &str| line.contains(":id -- ") || line.contains(":ids -- ");
            let line = |line: &str| if is_id(line) { line.replace(":_default'", ":_retain_ids'") } else { line.into() };
            script.split_inclusive('\n').map(line).collect::<String>().replacen("_retain() {", ZSH_IDS, 1)
        }
        _ => script,
    }
}

/// An id is untrusted, so it is quoted and never given to `compgen -W`, which would expand it.
const BASH_IDS: &str = r#"
_retain_with_ids() {
    _retain "$@"
    [[ $COMP_CWORD -gt 1 && $2 != -* && $3 != -* ]] || return 0
    [[ ${COMP_WORDS[1]} =~ ^(show|export|keep|rm|restore|unarchive)$ || ${COMP_WORDS[2]} == purge ]] || return 0
    local id
    COMPREPLY=()
    while IFS= read -r id; do
        [[ $id == "$2"* ]] && printf -v id %q "$id" && COMPREPLY+=("$id")
    done < <(retain ls --ids 2>/dev/null)
    return 0
}
complete -F _retain_with_ids -o bashdefault -o default retain
"#;

const FISH_IDS: &str = r#"complete -c retain -n "__fish_seen_subcommand_from show export keep rm restore unarchive purge" -f -a "(retain ls --ids 2>/dev/null)"
"#;

const ZSH_IDS: &str = r#"_retain_ids() {
    compadd -- ${(f)"$(retain ls --ids 2>/dev/null)"}
}

_retain() {"#;
