//! The host's apt: its files, and the sources that they list.

use std::path::{Path, PathBuf};

use deb822_fast::borrowed::iter_paragraphs_borrowed;
use url::Url;

use crate::urls::parse_url;

/// The path and text of apt's `NAME` and `NAME.d/*.EXTENSION`, in apt's order. Unreadable files are
/// skipped.
pub(crate) fn apt_files(folder: &Path, name: &str, extensions: &[&str]) -> Vec<(PathBuf, String)> {
    let parts = std::fs::read_dir(folder.join(format!("{name}.d"))).into_iter().flatten().flatten();
    let mut paths: Vec<_> = parts.map(|entry| entry.path()).collect();
    paths.retain(|path| extensions.iter().any(|it| path.extension() == Some(it.as_ref())));
    paths.sort();
    paths.insert(0, folder.join(name));
    let read = |path: PathBuf| crate::data::read_text(&path).ok().map(|text| (path, text));
    paths.into_iter().filter_map(read).collect()
}

/// One suite of one of the host's apt sources.
pub(crate) struct AptSource {
    pub(crate) url: Url,
    pub(crate) suite: String,
    pub(crate) components: Vec<String>,
    pub(crate) signed_by: Option<String>,
}

/// The sources that the host's apt uses. Unreadable ones are skipped: a bake then uses the public
/// archive.
pub(crate) fn apt_sources(apt_folder: &Path) -> Vec<AptSource> {
    let mut sources = Vec::new();
    for (path, text) in apt_files(apt_folder, "sources.list", &["list", "sources"]) {
        if path.extension().is_some_and(|extension| extension == "sources") {
            sources.extend(parse_deb822(&text));
        } else {
            sources.extend(text.lines().filter_map(parse_line));
        }
    }
    sources
}

fn parse_line(line: &str) -> Option<AptSource> {
    let line = line.split('#').next()?.trim().strip_prefix("deb")?;
    let line = line.strip_prefix([' ', '\t'])?.trim_start();
    let (options, rest) =
        line.strip_prefix('[').map_or(Some(("", line)), |it| it.split_once(']'))?;
    let signed_by = options.split_whitespace().find_map(|it| it.strip_prefix("signed-by="));
    let mut words = rest.split_whitespace();
    Some(AptSource {
        url: source_url(words.next()?)?,
        suite: words.next()?.to_owned(),
        components: words.map(str::to_owned).collect(),
        signed_by: signed_by.map(str::to_owned),
    })
}

fn parse_deb822(text: &str) -> Vec<AptSource> {
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
    let mut sources = Vec::new();
    for paragraph in iter_paragraphs_borrowed(&lines.join("\n")).flatten() {
        let field = |name| paragraph.get_field(name).map(|field| field.join());
        let words = |name| -> Vec<_> {
            field(name).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
        };
        let enabled = words("Enabled") != ["no"] && words("Types").iter().any(|it| it == "deb");
        if let Some(url) = words("URIs").iter().find_map(|uri| source_url(uri)).filter(|_| enabled)
        {
            sources.extend(words("Suites").into_iter().map(|suite| AptSource {
                url: url.clone(),
                suite,
                components: words("Components"),
                signed_by: field("Signed-By"),
            }));
        }
    }
    sources
}

/// The URL of a source. For `mirror+file:`, which Debian's cloud images use, it is the file's first
/// mirror.
fn source_url(uri: &str) -> Option<Url> {
    let Some(path) = uri.strip_prefix("mirror+file:") else {
        return parse_url(uri).ok();
    };
    let list = fs_err::read_to_string(path).ok()?;
    list.lines().find_map(|line| parse_url(line.split_whitespace().next()?).ok())
}
