//! The data that kbake bakes images from, embedded: recipes, keys, scripts and files.

use include_dir::{Dir, DirEntry, include_dir};

static DATA: Dir = include_dir!("$CARGO_MANIFEST_DIR/data");

/// The file at `path`, such as `recipes/trixie.toml`.
pub fn file(path: &str) -> Option<&'static [u8]> {
    DATA.get_file(path).map(include_dir::File::contents)
}

/// Every file below `folder` with its path from there, in the order of those paths.
pub fn files(folder: &str) -> Vec<(&'static str, &'static [u8])> {
    let (mut files, mut open) = (Vec::new(), Vec::from_iter(DATA.get_dir(folder)));
    while let Some(next) = open.pop() {
        for entry in next.entries() {
            match entry {
                DirEntry::Dir(below) => open.push(below),
                DirEntry::File(file) => {
                    let name = file.path().strip_prefix(folder).ok().and_then(|it| it.to_str());
                    files.extend(name.map(|name| (name, file.contents())));
                }
            }
        }
    }
    files.sort();
    files
}
