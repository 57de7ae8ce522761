//! Checks that the command line's parser accepts every example in the help and the docs.

#[path = "../tests/kbake/manual/commands.rs"]
mod commands;

use clap::Parser;
use clap::error::ErrorKind;

use crate::Cli;

fn parse<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result<(), clap::Error> {
    Cli::try_parse_from(["kbake"].into_iter().chain(arguments)).map(drop)
}

#[test]
fn every_help_has_an_example_and_every_example_is_accepted() {
    let help = |path: &[&str]| parse([path, &["--help"]].concat()).unwrap_err().to_string();
    let (in_help, in_docs) = (commands::in_help(&[], &help), commands::in_docs());
    assert!(in_help.len() > 20 && in_docs.len() > 20);
    for commands::Example { place, arguments } in in_help.iter().chain(&in_docs) {
        if let Err(error) = parse(arguments.iter().map(String::as_str)) {
            assert!(!error.use_stderr(), "{place}: {arguments:?}: {error}");
        }
    }
}

/// A command that is quoted in a sentence may lack required arguments, but its flags must exist.
#[test]
fn the_docs_mention_only_commands_and_flags_that_exist() {
    let is_unknown = |call: &str| {
        parse(call.split_whitespace()).is_err_and(|error| {
            matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand)
        })
    };
    assert!(
        is_unknown("imgae") && is_unknown("image --pakage a") && !is_unknown("image --package")
    );
    for (name, text) in commands::pages() {
        for (call, _) in text.split("`kbake ").skip(1).filter_map(|rest| rest.split_once('`')) {
            assert!(!is_unknown(call), "{name}: kbake {call}");
        }
    }
}
