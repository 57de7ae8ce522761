//! Small archives, built and signed by the real dpkg-deb and GnuPG.

use kbake_common::digest::Digest;
use tempfile::TempDir;

use super::site::Site;
use super::{shell, write};

/// When the keys are made, and a day later when they sign.
const MADE: &str = "20190701T000000!";
const SIGNED: &str = "20190702T000000!";
pub(crate) const DATE: &str = "Date: Tue, 02 Jul 2019 00:00:00 UTC";

/// An OpenPGP key.
pub(crate) struct Signer {
    home: TempDir,
    pub(crate) fingerprint: String,
}

impl Signer {
    /// `lifetime` is `never`, or a span from 2019 such as `1y`.
    pub(crate) fn new(lifetime: &str) -> Self {
        Self::with_options("", lifetime)
    }

    /// Like [`Signer::new`], with more `options` for the gpg that makes the key.
    pub(crate) fn with_options(options: &str, lifetime: &str) -> Self {
        // A short path, as the agent's socket is in it.
        let mut signer = Self { home: tempfile::tempdir().unwrap(), fingerprint: String::new() };
        signer.gpg(
            MADE,
            &format!("{options} --quick-generate-key archive@example.com rsa2048 sign {lifetime}"),
        );
        let listing = String::from_utf8(signer.gpg(MADE, "--with-colons --list-keys")).unwrap();
        let line = listing.lines().find(|line| line.starts_with("fpr")).unwrap();
        signer.fingerprint = line.trim_start_matches("fpr").replace(':', "");
        signer
    }

    fn gpg(&self, time: &str, arguments: &str) -> Vec<u8> {
        let options = "--homedir . --batch --quiet --pinentry-mode loopback --passphrase ''";
        shell(
            self.home.path(),
            &format!("gpg {options} --faked-system-time '{time}' {arguments} >output"),
        );
        fs_err::read(self.home.path().join("output")).unwrap()
    }

    pub(crate) fn public_key(&self) -> Vec<u8> {
        self.gpg(SIGNED, "--armor --export")
    }

    /// Publishes the revocation that GnuPG made along with the key.
    pub(crate) fn revoke(&self) {
        shell(self.home.path(), "sed 's/^:-/-/' openpgp-revocs.d/*.rev >revocation");
        self.gpg(SIGNED, "--import revocation");
    }

    /// `how` is `--clearsign` or `--detach-sign`, with any other options.
    pub(crate) fn sign(&self, text: &str, how: &str) -> Vec<u8> {
        write(self.home.path().join("input"), text);
        self.gpg(SIGNED, &format!("{how} <input"))
    }
}

impl Drop for Signer {
    fn drop(&mut self) {
        let mut gpgconf = std::process::Command::new("gpgconf");
        gpgconf.args(["--homedir", ".", "--kill", "gpg-agent"]).current_dir(self.home.path());
        let _ = gpgconf.output();
    }
}

/// A package from `NAME VERSION; Field: value; ...`, with `files`.
pub(crate) fn deb(line: &str, files: &[(&str, &str)]) -> Vec<u8> {
    let folder = super::folder();
    let (name, rest) = line.split_once(' ').unwrap();
    let architecture = if line.contains("Architecture") { "" } else { "Architecture: all\n" };
    let control = format!(
        "Package: {name}\nVersion: {}\n{architecture}Maintainer: kbake's tests\nDescription: a fixture\n",
        rest.replace("; ", "\n")
    );
    for (path, content) in [("DEBIAN/control", &*control)].iter().chain(files) {
        write(folder.path().join("tree").join(path), content);
    }
    shell(
        folder.path(),
        "chmod -R go+rX tree && SOURCE_DATE_EPOCH=1 dpkg-deb --root-owner-group -Zzstd --build tree package.deb",
    );
    fs_err::read(folder.path().join("package.deb")).unwrap()
}

/// Puts `debs` in the pool of the archive at `root`, and returns their index.
pub(crate) fn pool(site: &Site, root: &str, debs: &[Vec<u8>]) -> Vec<u8> {
    let folder = super::folder();
    let paragraph = |deb: &Vec<u8>| {
        write(folder.path().join("package.deb"), deb);
        let fields = shell(folder.path(), "dpkg-deb --field package.deb");
        let words: Vec<_> = fields.split_whitespace().collect();
        let path = format!("pool/{}_{}.deb", words[1], words[3]);
        site.put(&format!("{root}/{path}"), deb.clone());
        format!(
            "{fields}Filename: {path}\nSize: {}\nSHA256: {}\n\n",
            deb.len(),
            Digest::of(deb).hex()
        )
    };
    debs.iter().map(paragraph).collect::<String>().into()
}

/// Puts `index` at `name` in `folder`, and returns the text of a `Release` that lists it.
pub(crate) fn release(
    site: &Site,
    folder: &str,
    fields: &str,
    (name, index): (&str, Vec<u8>),
) -> String {
    let text =
        format!("{DATE}\n{fields}SHA256:\n {} {} {name}\n", Digest::of(&index).hex(), index.len());
    site.put(&format!("{folder}/{name}"), index);
    text
}
