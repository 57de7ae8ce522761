//! `kbake diff`: what differs between two images.

use std::path::PathBuf;

use anyhow::Result;
use kbake_bake::diff::{Change, Difference, File, Kind};
use kbake_common::progress::Progress;
use kbake_common::size::Size;

use super::Outcome;
use crate::printer::{Printer, count, table};

/// Show the versions, packages and files that differ between two images
///
/// It mounts nothing and needs no root. It exits with 1 if anything differs.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake diff out/old out/node
  kbake diff out/old out/node --no-files --json")]
pub(crate) struct Args {
    /// A folder that `kbake image` wrote
    before: PathBuf,
    /// Another
    after: PathBuf,
    /// Compare only the versions and packages, which takes no time
    #[arg(long)]
    no_files: bool,
}

pub(super) fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let task = printer.task("Reading the disks", None);
    let difference = Difference::between(&args.before, &args.after, !args.no_files)?;
    drop(task);
    printer.result(&difference, describe(&difference))?;
    printer.info(&summary(&difference));
    Ok(if difference.is_empty() { Outcome::Success } else { Outcome::Failure })
}

fn describe(Difference { facts, packages, files, .. }: &Difference) -> String {
    let versions = |Change { name, how, before, after, .. }: &Change<String>| {
        let [before, after] = [before, after].map(|side| side.as_deref().unwrap_or("-").to_owned());
        // A preloaded image's name is in the other columns already.
        let name = name.split(' ').next().unwrap_or(name);
        [how.join(", "), name.to_owned(), before, after]
    };
    let file = |change: &Change<File>| [change.how.join(", "), name_and_details(change)];
    let tables = [
        table(["CHANGE", "IMAGE", "BEFORE", "AFTER"], facts.iter().map(versions)),
        table(["CHANGE", "PACKAGE", "BEFORE", "AFTER"], packages.iter().map(versions)),
        table(["CHANGE", "FILE"], files.iter().flatten().map(file)),
    ];
    let with_rows = tables.into_iter().filter(|table| table.lines().count() > 1);
    with_rows.collect::<Vec<_>>().join("\n")
}

/// One column, or the longest path would push every detail off the screen.
fn name_and_details(Change { name, how, before, after, .. }: &Change<File>) -> String {
    let (Some(before), Some(after)) = (before, after) else { return name.clone() };
    let sides = how.iter().map(|how| [before, after].map(|file| aspect(file, how)));
    let unlike = sides.filter(|[before, after]| before != after);
    let details: Vec<_> = unlike.map(|sides| sides.join(" -> ")).collect();
    if details.is_empty() { name.clone() } else { format!("{name}  ({})", details.join(", ")) }
}

fn aspect(file: &File, name: &str) -> String {
    match (name, &file.kind) {
        ("mode", _) => format!("{:04o}", file.mode),
        ("owner", _) => format!("{}:{}", file.uid, file.gid),
        ("content", Kind::File { size, .. }) => Size(*size).to_string(),
        ("target", Kind::Link { target }) => target.clone(),
        (_, Kind::File { .. }) => "file".into(),
        (_, Kind::Folder) => "folder".into(),
        (_, Kind::Link { .. }) => "link".into(),
        (_, Kind::BlockDevice) => "block device".into(),
        (_, Kind::CharacterDevice) => "character device".into(),
        (_, Kind::Pipe) => "pipe".into(),
        (_, Kind::Socket) => "socket".into(),
    }
}

fn summary(difference: &Difference) -> String {
    let packages = count(difference.packages.len(), "package");
    match &difference.files {
        Some(_) if difference.is_empty() => "The images have the same packages and files".into(),
        None if difference.is_empty() => "The images have the same versions and packages".into(),
        Some(files) => format!("The images differ: {packages}, {}", count(files.len(), "file")),
        None => format!("The images differ: {packages}"),
    }
}
