//! The list of commands in `retain --help`, grouped by job. clap can only print one flat list.

use clap::builder::Styles;

use crate::render::style::paint;

/// Each job's heading, and its commands with a summary that fits on one line of 80 columns.
const JOBS: [(&str, &[(&str, &str)]); 8] = [
    (
        "Get started",
        &[
            ("demo", "Try retain on made-up sessions"),
            ("status", "Show your stores, and what uses their space"),
            ("init", "Write a starter policy"),
        ],
    ),
    (
        "Clean up with a policy",
        &[
            ("plan", "Preview what a policy does"),
            ("apply", "Show what a policy does, ask, and do it"),
            ("explain", "Say why one session stays or goes, and when"),
        ],
    ),
    (
        "Clean up without a policy",
        &[
            ("free", "Free some disk space, without deleting a session"),
            ("prune", "Archive, trash or delete the old sessions of one store"),
            ("rm", "Delete or trash the sessions that you name"),
            ("optimize", "Shrink databases, without changing a session"),
        ],
    ),
    (
        "Find and read sessions",
        &[
            ("ls", "List sessions"),
            ("search", "Find the sessions that contain some text"),
            ("show", "Print a session's conversation"),
            ("export", "Write sessions to a folder, as Markdown and JSON"),
        ],
    ),
    (
        "Keep and undo",
        &[
            ("keep", "Protect a session from every cleanup, and back it up"),
            ("restore", "Bring sessions back from the trash or the backups"),
            ("unarchive", "Bring sessions back from their agent's archive"),
            ("trash", "List what is in the trash, or empty it"),
            ("log", "List past runs, or show what one did"),
        ],
    ),
    (
        "Review a change to a policy",
        &[
            ("lint", "Check policies for mistakes"),
            ("fmt", "Format policies"),
            ("test", "Run the tests of policies"),
            ("diff", "Show the sessions that two policies treat differently"),
            ("capture", "Save your sessions' metadata, for `test` and `diff`"),
        ],
    ),
    (
        "Automate and monitor",
        &[
            ("auto", "Turn daily cleanup on or off"),
            ("advise", "Offer daily cleanup if the disk is low"),
            ("serve", "Review and apply a plan in your browser, or over HTTP"),
            ("audit", "Check the receipts of many machines"),
        ],
    ),
    (
        "Reference",
        &[
            ("help", "Explain a command and its flags"),
            ("schema", "Print a JSON Schema or a built-in layout"),
            ("completions", "Print the completion script for a shell"),
            ("man", "Print the man page"),
        ],
    ),
];

/// clap's usual help, with the groups in place of its list.
pub(crate) fn template() -> String {
    let styles = Styles::default();
    let heading = |text: &str| paint(*styles.get_header(), format!("{text}:"));
    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for (job, commands) in JOBS {
        template += &format!("{}\n", heading(job));
        for (name, summary) in commands {
            template +=
                &format!("  {}{:gap$}{summary}\n", paint(*styles.get_literal(), name), "", gap = 13 - name.len());
        }
        template.push('\n');
    }
    format!("{template}{}\n{{options}}{{after-help}}", heading("Options"))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::JOBS;
    use crate::commands::Cli;

    #[test]
    fn every_command_is_listed_once() {
        let mut retain = Cli::command();
        retain.build();
        let mut commands: Vec<_> = retain.get_subcommands().map(clap::Command::get_name).collect();
        let mut listed: Vec<_> = JOBS.iter().flat_map(|(_, commands)| *commands).map(|(name, _)| *name).collect();
        commands.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, commands);
    }
}
