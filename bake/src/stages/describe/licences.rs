//! The licences that packages declare in Debian's machine-readable copyright files, as SPDX names them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::data;
use crate::sandbox::Root;

/// The prefix for a licence that is not on SPDX's list.
const OWN_NAME: &str = "LicenseRef-";

/// An SPDX expression for each package that declares its licences.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Licences {
    by_package: BTreeMap<String, String>,
    /// The names that are not on SPDX's list, each with Debian's words for it.
    pub(super) unlisted: BTreeMap<String, String>,
}

impl Licences {
    pub(super) async fn read(root: &Root) -> Result<Self> {
        Ok(Self::parse(&root.output(&["sh", "-c", data::text("scripts/licences.sh")]).await?))
    }

    /// Parses lines of the form `/usr/share/doc/PACKAGE/copyright:License: WORDS`.
    fn parse(listing: &str) -> Self {
        let listed: BTreeMap<String, String> = data::table("licences.toml");
        let mut licences = Self::default();
        let mut terms = BTreeMap::<_, BTreeSet<_>>::new();
        for line in listing.lines() {
            let Some((path, words)) = line.split_once("/copyright:License:") else { continue };
            let (package, words) = (path.rsplit('/').next().unwrap_or(path), words.trim());
            if !words.is_empty() {
                terms.entry(package).or_default().extend(licences.terms(words, &listed));
            }
        }
        for (package, mut terms) in terms {
            // After `License: A or B`, a copyright file gives the texts under `License: A` and
            // `License: B`. Those paragraphs do not mean that both licences apply, so they are
            // dropped.
            let offered: BTreeSet<_> =
                terms.iter().filter(|term| term.len() > 1).flatten().cloned().collect();
            terms.retain(|term| term.len() > 1 || !offered.contains(&term[0]));
            let spell = |term: &Vec<String>| match &term[..] {
                [only] => only.clone(),
                several => format!("({})", several.join(" OR ")),
            };
            let expression = terms.iter().map(spell).join(" AND ");
            licences.by_package.insert(package.to_owned(), expression);
        }
        licences
    }

    /// Parses one `License:` field. All the outer items apply (AND), and each lists alternatives
    /// (OR).
    fn terms(&mut self, words: &str, listed: &BTreeMap<String, String>) -> Vec<Vec<String>> {
        let plain = words.replace(',', "");
        let mut name = |words: &str| {
            listed.get(&words.trim().to_lowercase()).cloned().unwrap_or_else(|| {
                let safe = |c: char| c.is_ascii_alphanumeric() || c == '.';
                let name = words.trim().replace('+', "-or-later").replace(|c| !safe(c), "-");
                let name = format!("{OWN_NAME}{}", name.to_lowercase());
                self.unlisted.entry(name.clone()).or_insert_with(|| words.trim().to_owned());
                name
            })
        };
        match (plain.contains(" and "), plain.contains(" or ")) {
            // A mix of "and" and "or" is kept as one unlisted name, since commas can change its
            // meaning.
            (true, true) => vec![vec![name(words)]],
            (true, false) => plain.split(" and ").map(|words| vec![name(words)]).collect(),
            (false, _) => vec![plain.split(" or ").map(name).collect()],
        }
    }

    pub(super) fn of(&self, package: &str) -> Option<&str> {
        self.by_package.get(package).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debians_words_become_spdx_expressions() {
        let cases: [(&[&str], Option<&str>); 6] = [
            (&["GPL-2+", "Expat", "GPL-2+"], Some("GPL-2.0-or-later AND MIT")),
            (&["GPL-1+ or Artistic", "Artistic"], Some("(GPL-1.0-or-later OR Artistic-1.0-Perl)")),
            (&["ISC and BSD-3-clause"], Some("BSD-3-Clause AND ISC")),
            (
                &["GPL-3+ with Bison exception"],
                Some("LicenseRef-gpl-3-or-later-with-bison-exception"),
            ),
            (&["A or B, and C"], Some("LicenseRef-a-or-b--and-c")),
            (&[""], None),
        ];
        for (fields, expected) in cases {
            let line = |words| format!("/usr/share/doc/p/copyright:License: {words}\n");
            let licences = Licences::parse(&fields.iter().map(line).collect::<String>());
            assert_eq!(licences.of("p"), expected, "{fields:?}");
            assert_eq!(licences.unlisted.len(), expected.unwrap_or("").matches(OWN_NAME).count());
        }
    }
}
