//! The real syft, grype and trivy, offline, with databases of planted flaws.

#[path = "../../../../../bake/src/stages/preload/bolt.rs"]
#[allow(dead_code, reason = "trivy's database needs only a part of the writer")]
mod bolt;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use self::bolt::Bucket;
use crate::images::rig::{folder, shell, write};
use crate::support::{NOWHERE, Run};
use crate::transfers::rig::tool;

/// Later than every real version, so that a flaw which is fixed in it affects them all.
const FIXED_DEB: &str = "99:0";
const FIXED_MODULE: &str = "9999.0.0";

/// Lines of the form `FLAW PACKAGE VERSION`. A planted flaw is named after what it is in.
pub(crate) type Findings = BTreeSet<String>;

/// The scanners, with a flaw in each source package and Go module of one root file system.
pub(crate) struct Scanners {
    root: PathBuf,
    /// What syft finds in the root.
    listed: Value,
    home: TempDir,
}

impl Scanners {
    /// `more_sources` get a flaw too, although syft does not list them.
    pub(crate) fn plant_flaws(root: &Path, more_sources: &[&str]) -> Self {
        let mut scanners = Self { root: root.to_owned(), listed: Value::Null, home: folder() };
        scanners.listed = scanners.syft(&["scan", "--from=dir"], root);
        let of_type =
            |kind| items(&scanners.listed["artifacts"]).filter(move |it| it["type"] == kind);
        let source = |package| {
            let package: &Value = package;
            let source = package["metadata"]["source"].as_str().filter(|name| !name.is_empty());
            source.unwrap_or(text(&package["name"]))
        };
        let sources = of_type("deb").map(source).chain(more_sources.iter().copied()).collect();
        let modules = of_type("go-module").map(|module| text(&module["name"])).collect();
        scanners.write_grype_database(&sources, &modules);
        scanners.write_trivy_database(&sources, &modules);
        scanners
    }

    /// Asserts that syft, grype and trivy find in `sbom` all that they find in the root. Returns what
    /// grype and trivy find in `sbom`.
    #[track_caller]
    pub(crate) fn assert_nothing_is_missed(&self, sbom: &Path) -> [Findings; 2] {
        let in_sbom = self.syft(&["convert"], sbom);
        assert_has_all(&packages(&in_sbom), &packages(&self.listed));

        let listed = write(self.home.path().join("root.json"), self.listed.to_string());
        let (grype, trivy) = (self.grype(sbom), self.trivy("sbom", sbom));
        assert_has_all(&grype, &self.grype(&listed));
        assert_has_all(&trivy, &self.trivy("rootfs", &self.root));
        [grype, trivy]
    }

    fn syft(&self, call: &[&str], source: &Path) -> Value {
        json_of(self.command("syft").args(call).arg("--output=syft-json").arg(source))
    }

    fn grype(&self, sbom: &Path) -> Findings {
        let source = format!("sbom:{}", sbom.display());
        let report = json_of(self.command("grype").args(["--quiet", "--output=json", &source]));
        let found = items(&report["matches"]).map(|it| {
            [&it["vulnerability"]["id"], &it["artifact"]["name"], &it["artifact"]["version"]]
        });
        found.filter_map(line).collect()
    }

    /// What trivy finds in `target`, which is an `sbom`, a `rootfs` or a `vm`.
    pub(crate) fn trivy(&self, kind: &str, target: &Path) -> Findings {
        let offline = "--skip-db-update --skip-java-db-update --offline-scan --skip-version-check \
                       --disable-telemetry --cache-dir=trivy --scanners=vuln --format=json --quiet";
        let mut trivy = self.command("trivy");
        trivy.arg(kind).args(offline.split_whitespace());
        if kind != "sbom" {
            // A jar makes trivy ask for a database of Java's.
            trivy.arg("--skip-files=**/*.jar");
        }
        let report = json_of(trivy.arg(target));
        let found = items(&report["Results"]).flat_map(|result| items(&result["Vulnerabilities"]));
        let found =
            found.map(|it| [&it["VulnerabilityID"], &it["PkgName"], &it["InstalledVersion"]]);
        found.filter_map(line).collect()
    }

    /// A scanner whose proxy leads nowhere, so that it reaches nothing past loopback.
    fn command(&self, name: &str) -> Command {
        let mut command = tool("scanners", name);
        command.current_dir(&self.home).env("HOME", self.home.path());
        command.envs([("HTTP_PROXY", NOWHERE), ("HTTPS_PROXY", NOWHERE)]);
        command.env("GRYPE_DB_CACHE_DIR", self.home.path().join("grype"));
        for setting in [
            "SYFT_CHECK_FOR_APP_UPDATE",
            "GRYPE_CHECK_FOR_APP_UPDATE",
            "GRYPE_DB_AUTO_UPDATE",
            "GRYPE_DB_VALIDATE_BY_HASH_ON_START",
        ] {
            command.env(setting, "false");
        }
        command
    }

    fn distro(&self) -> [&str; 3] {
        ["id", "versionID", "versionCodename"].map(|key| text(&self.listed["distro"][key]))
    }

    fn write_grype_database(&self, sources: &BTreeSet<&str>, modules: &BTreeSet<&str>) {
        let run = |database: &str, statements: &str| {
            write(self.home.path().join("statements"), statements);
            shell(self.home.path(), &format!("sqlite3 -bail {database} <statements"));
        };
        // Importing a database that has only this table makes grype create the others.
        run(
            "vulnerability.db",
            "create table db_metadata(build_timestamp datetime, model integer, revision integer, addition integer);
             insert into db_metadata values(datetime('now'), 6, 1, 4);",
        );
        self.command("grype").args(["db", "import", "vulnerability.db"]).succeeds();

        let [distro, version, code_name] = self.distro();
        let (major, minor) = version.split_once('.').unwrap_or((version, ""));
        let [debs, others] = [FIXED_DEB, FIXED_MODULE].map(
            |fixed| json!({ "ranges": [{ "version": { "constraint": format!("< {fixed}") } }] }),
        );
        let mut statements = format!(
            "begin; insert into providers(id) values('test');
             insert into blobs values(1, '{{}}'), (2, '{debs}'), (3, '{others}');
             insert into operating_systems(id, name, release_id, major_version, minor_version, label_version, codename, channel)
                 values(1, '{distro}', '{distro}', '{major}', '{minor}', '', '{code_name}', '');"
        );
        let mut id = 0;
        let mut plant = |name: &str, affected: &str| {
            id += 1;
            statements += &format!(
                "insert into vulnerability_handles(id, name, status, provider_id, blob_id)
                     values({id}, 'FLAW-{name}', 'active', 'test', 1); {}",
                affected.replace("ID", &id.to_string()).replace("NAME", name)
            );
        };
        for name in sources {
            plant(
                name,
                "insert into packages values(ID, 'deb', 'NAME'); insert into affected_package_handles values(ID, ID, 1, ID, 2);",
            );
        }
        // grype looks the toolchain and the kernel up by their CPEs.
        for name in modules.iter().filter(|name| **name != "stdlib") {
            plant(
                name,
                "insert into packages values(ID, 'go-module', 'NAME'); insert into affected_package_handles values(ID, ID, null, ID, 3);",
            );
        }
        for (name, cpe) in
            [("stdlib", "'a', 'golang', 'go'"), ("kernel", "'o', 'linux', 'linux_kernel'")]
        {
            plant(
                name,
                &format!(
                    "insert into cpes(id, part, vendor, product) values(ID, {cpe}); insert into affected_cpe_handles values(ID, ID, ID, 3);"
                ),
            );
        }
        run("grype/6/vulnerability.db", &(statements + "commit;"));
    }

    fn write_trivy_database(&self, sources: &BTreeSet<&str>, modules: &BTreeSet<&str>) {
        let advisories = |names: &BTreeSet<&str>, advisory: Value| {
            names.iter().fold(Bucket::default(), |all, name| {
                let flaw =
                    Bucket::default().with_value(format!("FLAW-{name}"), advisory.to_string());
                all.with_bucket(name, flaw)
            })
        };
        let details = sources.union(modules).fold(Bucket::default(), |all, name| {
            all.with_value(format!("FLAW-{name}"), r#"{"Severity": "HIGH"}"#)
        });
        let [distro, version, _] = self.distro();
        let in_modules = json!({ "VulnerableVersions": [format!("<{FIXED_MODULE}")] });
        let database = Bucket::default()
            .with_bucket(
                &format!("{distro} {version}"),
                advisories(sources, json!({ "FixedVersion": FIXED_DEB })),
            )
            .with_bucket("go::test", advisories(modules, in_modules))
            .with_bucket("vulnerability", details)
            .with_bucket("data-source", Bucket::default());
        let folder = self.home.path().join("trivy/db");
        write(folder.join("trivy.db"), database.into_database().unwrap());
        let now = jiff::Timestamp::now();
        let metadata =
            json!({ "Version": 2, "NextUpdate": now, "UpdatedAt": now, "DownloadedAt": now });
        write(folder.join("metadata.json"), metadata.to_string());
    }
}

/// The Debian packages with their sources, the Go modules and the kernel in a report of syft's.
fn packages(report: &Value) -> Findings {
    let listed = items(&report["artifacts"]).filter(|it| {
        let is_known = it["version"] != "UNKNOWN";
        is_known
            && (it["type"] == "deb" || it["type"] == "go-module" || it["name"] == "linux-kernel")
    });
    let described = listed.filter_map(|it| {
        let upstream = text(&it["purl"]).split_once("upstream=").unwrap_or_default().1;
        line([&json!(upstream), &it["name"], &it["version"]])
    });
    described.collect()
}

/// Joins the parts of a finding. Kubernetes' programs do not record their version, so syft makes one
/// up from the commit, where the SBOM has the real one. That finding is left out.
fn line(parts: [&Value; 3]) -> Option<String> {
    let [what, name, version] = parts.map(text);
    let is_made_up = name == "k8s.io/kubernetes" && version.starts_with("v0.0.0-");
    // trivy writes the toolchain's version with a `v` only if it has read that from a program.
    (!is_made_up).then(|| format!("{what} {name} {}", version.trim_start_matches('v')))
}

#[track_caller]
fn assert_has_all(found: &Findings, expected: &Findings) {
    assert!(expected.len() > 100, "too little was found in the root: {expected:?}");
    let missed = Vec::from_iter(expected.difference(found));
    assert!(missed.is_empty(), "the SBOM misses {missed:#?}");
}

#[track_caller]
fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&command.succeeds()).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
