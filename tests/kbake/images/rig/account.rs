//! An ordinary user, for one test.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use super::shell;
use crate::support::{NOWHERE, Run, kbake};

/// An account with a home and subordinate ids.
pub(crate) struct Account(String);

impl Account {
    pub(crate) fn create() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        let account = Self(format!("kbake-test-{}-{number}", std::process::id()));
        Command::new("sudo").args(["useradd", "--create-home", &account.0]).succeeds();
        account
    }

    pub(crate) fn name(&self) -> &str {
        &self.0
    }

    /// Copies kbake into `folder`, and opens that to all, as the build's own may be closed to others.
    pub(crate) fn share(folder: &Path) -> PathBuf {
        fs_err::copy(kbake().get_program(), folder.join("kbake")).unwrap();
        shell(folder, "chmod -R a+rX .");
        folder.join("kbake")
    }

    /// Runs a program in its home, with an empty `PATH`, no default host, and the variables given first.
    pub(crate) fn command(&self) -> Command {
        self.command_under(&[])
    }

    /// The same, started by `wrapper`, which is run as root.
    pub(crate) fn command_under(&self, wrapper: &[&str]) -> Command {
        let mut command = Command::new("sudo");
        command.args(wrapper).args(["sudo", "-u", &self.0, "env", "-i"]);
        command.args([&format!("--chdir=/home/{}", self.0), "PATH="]);
        command.args(
            ["KUBERNETES", "GITHUB", "SNAPSHOT"].map(|it| format!("KBAKE_{it}_URL={NOWHERE}")),
        );
        command
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let _ = Command::new("sudo").args(["userdel", "--remove", &self.0]).output();
    }
}
