//! Files that the user's scripts can read, and that are no part of the image.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::reject;
use kbake_common::size::{MIB, Size};

use crate::sandbox::{Entry, Secret};
use crate::setting_names::SECRET;

/// Twice what Docker allows, and far above any key or token.
const LIMIT: u64 = MIB;

/// Each secret's content by its id.
#[derive(Clone)]
pub(crate) struct Secrets(BTreeMap<String, Vec<u8>>);

impl Secrets {
    /// Reads each `ID=FILE`. No error shows the text after the id, which a user may have mistaken
    /// for the place of the secret itself.
    pub(super) fn read(arguments: &[String]) -> Result<Self> {
        let mut secrets = BTreeMap::new();
        for argument in arguments {
            let (id, file) = argument.split_once('=').unwrap_or_default();
            let is_name = id.starts_with(|c: char| c.is_ascii_alphanumeric())
                && id.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            if !is_name || file.contains(",src=") {
                reject!(
                    "a value of {SECRET} is not ID=FILE";
                    "write it as in token=secrets/token, with letters, digits, dots, dashes and underscores in the id"
                );
            }
            if secrets.insert(id.to_owned(), read_file(id, file)?).is_some() {
                reject!("{SECRET} has the id {id} twice"; "give each secret its own id");
            }
        }
        Ok(Self(secrets))
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub(super) fn to_conceal(&self) -> Vec<Secret> {
        let secret = |(id, content): (&String, &Vec<u8>)| Secret {
            name: format!("the secret {id}"),
            content: content.clone(),
        };
        self.0.iter().map(secret).collect()
    }

    /// The files for the scripts, where Docker's builds have them.
    pub(super) fn files(&self) -> Vec<Entry> {
        let file = |(id, content): (&String, &Vec<u8>)| Entry {
            mode: Some(0o400),
            ..Entry::file(format!("/run/secrets/{id}"), content.clone())
        };
        self.0.iter().map(file).collect()
    }
}

fn read_file(id: &str, file: &str) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    (std::fs::File::open(file).and_then(|file| file.take(LIMIT + 1).read_to_end(&mut content)))
        .with_context(|| format!("cannot read the file of the secret {id}"))
        .hint(format!("{SECRET} takes the path of a file, and not the secret itself"))
        .invalid()?;
    if content.len() as u64 > LIMIT {
        reject!("the secret {id} is larger than the limit of {}", Size(LIMIT); "is it the right file?");
    }
    if content.trim_ascii().is_empty() {
        reject!("the secret {id} is empty"; "check the step that writes its file");
    }
    Ok(content)
}
