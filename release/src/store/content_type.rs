//! The type that an object is served with.

pub(super) fn content_type(key: &str) -> &'static str {
    const BINARY: &str = "application/octet-stream";
    let name = key.rsplit('/').next().unwrap_or(key).to_ascii_lowercase();
    match name.rsplit_once('.').map_or(("", &*name), |(_, extension)| (extension, "")) {
        ("txt" | "sha256" | "sha512" | "sha1" | "md5" | "lock", _)
        | (_, "sha256sums" | "sha512sums" | "license" | "licenses" | "readme" | "version") => {
            "text/plain; charset=utf-8"
        }
        // `mime_guess` takes `.raw` for a photograph, and lacks the registered types of the next three.
        ("raw", _) => BINARY,
        ("yaml" | "yml", _) => "application/yaml",
        ("gz" | "tgz", _) => "application/gzip",
        ("zst", _) => "application/zstd",
        (extension, _) => mime_guess::from_ext(extension).first_raw().unwrap_or(BINARY),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_releases_files_get_their_types() {
        for (key, expected) in [
            ("v1.32.3/kubernetes.tar.gz", "application/gzip"),
            ("v1.32.3/bin/kubectl", "application/octet-stream"),
            ("disk.raw", "application/octet-stream"),
            ("disk.raw.sha256", "text/plain; charset=utf-8"),
            ("a.b/SHA256SUMS", "text/plain; charset=utf-8"),
            ("sbom.spdx.json", "application/json"),
            ("dns.YAML", "application/yaml"),
        ] {
            assert_eq!(content_type(key), expected, "{key}");
        }
    }
}
