//! Logins from apt's `auth.conf` and from `.netrc`, which share one format.

use std::path::Path;

use kbake_common::http::is_loopback;
use url::Url;

use crate::data::read_text;
use crate::host::apt_files;

/// Not `Debug`, so that it cannot be printed by accident.
#[derive(Default)]
pub(super) struct Credentials(Vec<Login>);

#[derive(Default)]
pub(super) struct Login {
    /// `[SCHEME://]HOST[:PORT][/PATH]`. Without a scheme it matches only HTTPS and loopback, as in
    /// apt_auth.conf(5), so that a password is not sent in the clear unless the user asks for that.
    machine: String,
    pub(super) user: String,
    pub(super) password: String,
}

impl Credentials {
    pub(super) fn load(apt_folder: &Path, netrc: Option<&Path>) -> Self {
        let mut credentials = Self::default();
        for (_, text) in apt_files(apt_folder, "auth.conf", &["conf"]) {
            credentials.add(&text);
        }
        if let Some(text) = netrc.and_then(|path| read_text(path).ok()) {
            credentials.add(&text);
        }
        credentials
    }

    fn add(&mut self, text: &str) {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let mut words = lines.flat_map(words);
        // A `default` entry gets an empty `machine`, so that its login is never sent to any mirror.
        let mut logins = vec![Login::default()];
        while let Some(word) = words.next() {
            let last = logins.len() - 1;
            let mut value = || words.next().unwrap_or_default();
            match &*word {
                "machine" => logins.push(Login { machine: value(), ..Login::default() }),
                "default" => logins.push(Login::default()),
                "login" => logins[last].user = value(),
                "password" => logins[last].password = value(),
                _ => {}
            }
        }
        self.0.extend(logins);
    }

    pub(super) fn find(&self, url: &Url) -> Option<&Login> {
        self.0.iter().find(|login| login.covers(url).unwrap_or(false))
    }
}

/// Splits at white space outside double quotes.
fn words(mut line: &str) -> Vec<String> {
    let mut words = Vec::new();
    loop {
        line = line.trim_start();
        let quoted = line.strip_prefix('"').and_then(|rest| rest.split_once('"'));
        let (word, rest) = quoted.or(line.split_once(char::is_whitespace)).unwrap_or((line, ""));
        if line.is_empty() {
            return words;
        }
        words.push(word.to_owned());
        line = rest;
    }
}

impl Login {
    /// Whether this login is meant for `url`. `None` if `machine` cannot be parsed.
    fn covers(&self, url: &Url) -> Option<bool> {
        let (scheme, place) = match self.machine.split_once("://") {
            Some((scheme, place)) => (Some(scheme), place),
            None => (None, &*self.machine),
        };
        // With a made-up scheme, the url crate keeps a port such as :443 that it would otherwise drop.
        let place = Url::parse(&format!("any://{place}")).ok()?;
        let host = url.host_str()?;
        let is_private = url.scheme() == "https" || is_loopback(url);
        let below = Path::new(url.path()).starts_with(place.path());
        Some(
            scheme.map_or(is_private, |scheme| scheme == url.scheme())
                && place.host_str()?.eq_ignore_ascii_case(host)
                && place.port().is_none_or(|port| Some(port) == url.port_or_known_default())
                && below,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_where_it_belongs() {
        let mut credentials = Credentials::default();
        credentials.add(
            "# machine off.example login no password no\n\
             machine a.example/private login a password \"with space\"\n\
             machine http://b.example:8080\n  login b\n  password p#ss\n",
        );
        credentials.add("machine c.example login c password c\ndefault login d password d");
        let cases = [
            ("https://a.example/private/x", Some("a:with space")),
            ("http://a.example/private/x", None),
            ("https://a.example/private-not/x", None),
            ("https://a.example.org/private/x", None),
            ("http://b.example:8080/x", Some("b:p#ss")),
            ("http://b.example/x", None),
            ("https://c.example/x", Some("c:c")),
            ("http://c.example/x", None),
            ("https://off.example/x", None),
        ];
        for (url, expected) in cases {
            let login = credentials.find(&url.parse().unwrap());
            let found = login.map(|login| format!("{}:{}", login.user, login.password));
            assert_eq!(found.as_deref(), expected, "{url}");
        }
    }
}
