//! `kbake diff`: what differs between two images, or two locks.

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use kbake_bake::diff::{Change, Changelogs, Difference, File, Kind};
use kbake_bake::{Fixes, Lock};
use kbake_common::error::Advise;
use kbake_common::progress::Progress;
use kbake_common::size::Size;
use kbake_common::{small_file, text};
use serde_json::Value;

use super::Outcome;
use crate::options::transfers::TransferOptions;
use crate::pipeline::Changes;
use crate::pipeline::builds::image::ImageFolder;
use crate::printer::{Printer, count, table};

/// Show the versions, packages and files that differ between two images or two locks, and the
/// CVEs that are fixed
///
/// It mounts nothing and needs no root. It exits with 1 if anything differs.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake diff out/old out/node
  kbake diff out/old out/node --no-files --json
  kbake diff old.lock kbake.lock")]
pub(crate) struct Args {
    /// A folder that `kbake image` wrote, a build's image as s3://BUCKET/PREFIX/VERSION/BUILD/images/NAME, a kbake.lock or a release.lock
    before: PathBuf,
    /// A second image or lock, of the same kind
    after: PathBuf,
    /// Compare only the versions and packages, which is much quicker
    #[arg(long)]
    no_files: bool,
    /// For two locks, download the upgraded packages from this mirror, to read which CVEs they fix
    /// [env: KBAKE_MIRROR]
    #[arg(long, value_name = "[NAME=]URL")]
    mirror: Vec<String>,
    /// Download nothing, and read only the packages in the cache
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    limits: TransferOptions,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let is_lock = |path: &Path| path.exists() && !path.is_dir();
    let difference = if is_lock(&args.before) || is_lock(&args.after) {
        let (before, after) = (LockFile::read(&args.before)?, LockFile::read(&args.after)?);
        let transfers = &args.limits.transfers(printer);
        let changelogs = Changelogs { transfers, mirrors: &args.mirror, offline: args.offline };
        if before.is_release_lock() {
            let files = [&before, &after].map(|it| (&*it.bytes, &*it.path));
            let changes = Changes::of_files(files, &changelogs).await?;
            printer.result(&changes, changes.tables())?;
            return Ok(if changes.is_empty() { Outcome::Success } else { Outcome::Failure });
        }
        let before = Lock::parse(&before.bytes, &before.path)?;
        let after = Lock::parse(&after.bytes, &after.path)?;
        let fixed = changelogs.of_locks(&before, &after, None).await;
        Difference { fixed, ..Difference::of_locks(&before, &after) }
    } else {
        let before = ImageFolder::open(&args.before, printer).await?;
        let after = ImageFolder::open(&args.after, printer).await?;
        let _task = printer.task("Reading the disks", None);
        Difference::between(before.path(), after.path(), !args.no_files)?
    };
    printer.result(&difference, describe(&difference))?;
    printer.info(&summary(&difference));
    Ok(if difference.is_empty() { Outcome::Success } else { Outcome::Failure })
}

/// A lock of either kind. It is read only once, so it can be a pipe such as `<(git show ...)`.
struct LockFile {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl LockFile {
    fn read(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join(Lock::FILE) } else { path.to_owned() };
        let bytes =
            small_file::read(&path).hint("name a kbake.lock or a release.lock").invalid()?;
        Ok(Self { path, bytes })
    }

    /// Judges by the content, since users rename their older locks.
    fn is_release_lock(&self) -> bool {
        let json = text::decode(&self.bytes).and_then(|text| serde_json::from_str(&text).ok());
        json.is_some_and(|json: Value| json.get("build").is_some())
    }
}

fn describe(Difference { facts, packages, fixed, files }: &Difference) -> String {
    let versions = |Change { name, how, before, after }: &Change<String>| {
        let [before, after] = [before, after].map(|side| side.as_deref().unwrap_or("-").to_owned());
        // Do not repeat a preloaded image's name, which the other columns show.
        let is_repeated =
            name.strip_prefix("preload ").is_some_and(|it| it == before || it == after);
        let name = if is_repeated { "preload" } else { name };
        [how.join(", "), name.to_owned(), before, after]
    };
    let file = |change: &Change<File>| [change.how.join(", "), name_and_details(change)];
    let tables = [
        table(["CHANGE", "IMAGE", "BEFORE", "AFTER"], facts.iter().map(versions)),
        table(["CHANGE", "PACKAGE", "BEFORE", "AFTER"], packages.iter().map(versions)),
        table(["CHANGE", "FILE"], files.iter().flatten().map(file)),
        fixes_table(fixed),
    ];
    let mut with_rows = tables.into_iter().filter(|table| table.lines().count() > 1);
    with_rows.join("\n")
}

pub(super) fn fixes_table(fixed: &[Fixes]) -> String {
    table(["SOURCE", "FIXES"], fixed.iter().map(|it| [it.package.clone(), it.summary()]))
}

/// A file's path and what has changed. They share a column, as one long path would otherwise push
/// every row's details off the screen.
fn name_and_details(Change { name, how, before, after }: &Change<File>) -> String {
    let (Some(before), Some(after)) = (before, after) else { return name.clone() };
    let sides = how.iter().map(|how| [before, after].map(|file| aspect(file, how)));
    let unlike = sides.filter(|[before, after]| before != after);
    let details: Vec<_> = unlike.map(|sides| sides.join(" -> ")).collect();
    if details.is_empty() { name.clone() } else { format!("{name}  ({})", details.join(", ")) }
}

/// The value of the property `name` of `file`, for the table.
fn aspect(file: &File, name: &str) -> String {
    match (name, &file.kind) {
        ("mode", _) => format!("{:04o}", file.mode),
        ("owner", _) => format!("{}:{}", file.uid, file.gid),
        ("content", Kind::File { size, .. }) => Size(*size).to_string(),
        ("xattrs", _) if file.xattrs.is_empty() => "none".into(),
        ("xattrs", _) => file.xattrs.keys().join(" "),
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
