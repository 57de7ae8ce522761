//! A team that releases builds to a store, and runs `kbake builds` on them.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::images::rig::shell;
use crate::images::rig::tiny::Tiny;
use crate::releases::{Project, list, plans, text};
use crate::support::{Run, result};

pub(crate) const IMAGE_JOB: &str = "image-tiny-v1.32.3";

pub(crate) struct Team<'a> {
    pub(super) project: Project,
    destination: String,
    /// Points a command at the test's servers.
    connect: Box<dyn Fn(&mut Command) + 'a>,
}

impl<'a> Team<'a> {
    /// Releases the file `notes` to `destination`. `tables` are added to the kbake.toml.
    pub(crate) fn new(destination: &str, tables: &str) -> Self {
        Self::of(Project::new(""), "v1.32.3", destination, tables)
    }

    /// Also releases an image of the tiny distro.
    pub(crate) fn with_image(tiny: &Tiny, destination: &str, tables: &str) -> Self {
        let tables = format!("[[image]]\ndistro = 'tiny.toml'\nverify = false\n{tables}");
        Self::of(plans::project(tiny, ""), "kubernetes.tar.gz", destination, &tables)
    }

    fn of(project: Project, kubernetes: &str, destination: &str, tables: &str) -> Self {
        let upload =
            format!("destination = '{destination}'\npath = 'notes'\nmarker = 'stable.txt'");
        project.write(
            "kbake.toml",
            format!("kubernetes = '{kubernetes}'\n{tables}\n[upload]\n{upload}"),
        );
        Self { project, destination: destination.to_owned(), connect: Box::new(|_| {}) }
    }

    pub(crate) fn connected(self, connect: impl Fn(&mut Command) + 'a) -> Self {
        Self { connect: Box::new(connect), ..self }
    }

    /// The same team on a machine that has nothing of the checkout.
    pub(super) fn without_checkout(self) -> Self {
        Self { project: Project::new(""), ..self }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.project.path(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        self.project.write(name, content);
    }

    #[track_caller]
    pub(super) fn read(&self, name: &str) -> String {
        self.project.read(name)
    }

    #[track_caller]
    pub(super) fn shell(&self, script: &str) -> String {
        shell(&self.path(""), script)
    }

    /// kbake with the words of `line` as its arguments.
    pub(crate) fn kbake(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = crate::transfers::rig::kbake(words.next().unwrap());
        command.args(words).current_dir(self.path(""));
        (self.connect)(&mut command);
        command
    }

    pub(crate) fn builds(&self, line: &str) -> Command {
        self.kbake(&format!("builds {line}"))
    }

    /// Makes the key pair `NAME.pem` and `NAME.pub`.
    pub(super) fn make_key(&self, name: &str) {
        self.shell(&format!(
            "openssl ecparam -genkey -name prime256v1 -out {name}.pem
             openssl pkey -in {name}.pem -pubout -out {name}.pub"
        ));
    }

    /// Releases a new build with these `notes`, and returns its id.
    #[track_caller]
    pub(crate) fn release(&self, notes: impl AsRef<[u8]>) -> String {
        self.write("notes", notes);
        self.kbake("release --update=all").succeeds();
        self.project.build()
    }

    /// Releases a new build as if its image's job had baked `folder`, which spares the tests a bake.
    /// `clouds` are the receipt's further keys.
    #[track_caller]
    pub(crate) fn release_image(&self, folder: &Path, clouds: &Value) -> String {
        let image: Value =
            serde_json::from_slice(&fs_err::read(folder.join("image.json")).unwrap()).unwrap();
        self.write("notes", image.to_string());
        self.kbake("release --plan --update=all").succeeds();
        let (build, destination) = (self.project.build(), &self.destination);
        let prefix = format!("v1.32.3/{build}/images/tiny");
        let mut upload = self.kbake("upload");
        upload.args(["disk.raw", "image.json"].map(|name| folder.join(name)));
        let mut files = result(upload.arg(format!("{destination}/{prefix}")), 0)["files"].take();
        for file in files.as_array_mut().unwrap() {
            file["key"] = json!(format!("{prefix}/{}", text(&file["key"])));
        }

        let mut outputs = json!({ "files": files, "containers": [], "image": {
            "name": "tiny", "distro": "tiny", "architecture": "amd64", "kubernetes": "v1.32.3",
            "kernel": "6.12", "runtime": "containerd 1.7.24", "verified": false,
            "disk": format!("{prefix}/disk.raw"), "digest": image["disk"]["digest"],
        }});
        outputs.as_object_mut().unwrap().extend(clouds.as_object().cloned().unwrap_or_default());
        let receipt = json!({ "format": 1, "build": build, "job": IMAGE_JOB, "outputs": outputs });
        self.write(&format!("{IMAGE_JOB}.json"), receipt.to_string());
        self.kbake(&format!("upload {IMAGE_JOB}.json {destination}/v1.32.3/{build}/receipts"))
            .succeeds();
        self.kbake("release").succeeds();
        build
    }

    /// Each build in `store` as `ID STATE`, the newest first.
    #[track_caller]
    pub(crate) fn states(&self, store: &str, status: i32) -> Vec<String> {
        let listed = result(&mut self.builds(&format!("list {store}")), status);
        let state = |build: &Value| format!("{} {}", text(&build["build"]), text(&build["state"]));
        list(&listed["builds"]).map(state).collect()
    }

    /// What `builds check` with these `arguments` finds wrong, each as `STATE KIND NAME`.
    #[track_caller]
    pub(crate) fn faults(&self, arguments: &str) -> Vec<String> {
        let checked = result(&mut self.builds(&format!("check {arguments}")), 1);
        let checks = list(&checked["builds"]).flat_map(|build| list(&build["checks"]));
        let fault =
            |check: &Value| ["state", "kind", "name"].map(|key| text(&check[key])).join(" ");
        checks.filter(|check| check["state"] != "ok").map(fault).collect()
    }
}
