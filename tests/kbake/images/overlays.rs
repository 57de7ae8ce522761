//! Mistakes in an overlay that show without an install, and so in a dry run.

use super::rig::tiny::Tiny;
use super::rig::{archive, shell};
use crate::support::Run;

const UNIT: &str = "[Service]\nExecStart=/bin/true\n";

/// A distro with a package `agent`, which brings units, users and files in each way that there is.
fn with_agent() -> Tiny {
    let tiny = Tiny::new();
    let files = [
        (
            "DEBIAN/postinst",
            "#!/bin/sh\n# Not for the admin.\nadduser _agent\ntouch /etc/agent/made\n",
        ),
        ("etc/agent/shipped", ""),
        ("etc/init.d/legacy", ""),
        ("usr/lib/systemd/system/agent@.service", UNIT),
        ("usr/lib/sysusers.d/a.conf", "g watchers -\n"),
    ];
    tiny.write("agent.deb", archive::deb("agent 1", &files));
    tiny.write("site/etc/systemd/system/own.service", UNIT);
    tiny
}

const WITH_SITE: [&str; 2] = ["--deb=agent.deb", "--overlay=site"];

#[test]
fn what_an_overlay_or_a_package_supplies_is_accepted() {
    let tiny = with_agent();
    tiny.write(
        "site/kbake-overlay.toml",
        "enable = ['own', 'agent@one.service', 'legacy.service']
         [paths]
         '/etc/agent/shipped' = { owner = '_agent:watchers' }
         '/etc/agent/made' = { owner = '1000:root' }
         'etc/systemd' = { mode = '0700' }
         '/usr/bin/kubelet' = { mode = '0700' }",
    );
    let (_, said) = tiny.dry_run(&WITH_SITE).exits(0);
    assert!(!said.contains("kbake-overlay.toml"), "{said}");
}

#[test]
fn a_unit_owner_or_path_that_nothing_supplies_is_named() {
    let tiny = with_agent();
    let cases: [(&str, i32, &[&str]); 8] = [
        ("enable = ['onw.service']", 2, &["enables onw.service", "did you mean own.service?"]),
        ("enable = ['agent']", 2, &["enables agent, which no overlay or package has", "--package"]),
        (
            "enable = ['own']\npaths.'/etc/systemd/system/own.service'.link = '/dev/null'",
            2,
            &["enables own, which a link to /dev/null masks"],
        ),
        (
            "paths.'/etc/agent'.owner = 'admin'",
            2,
            &["the owner admin", "login user is made at boot"],
        ),
        ("paths.'/usr/bin/kublet'.mode = '0700'", 2, &["did you mean /usr/bin/kubelet?"]),
        ("paths.'/srv/web/data'.mode = '0700'", 2, &["changes /srv/web/data", "folder = true"]),
        (
            "paths.'/etc/agent/tokn'.mode = '0600'",
            0,
            &["changes /etc/agent/tokn", "will fail unless"],
        ),
        ("paths.'/etc/a' = { link = 'b', mode = '0600' }", 0, &["its other keys have no effect"]),
    ];
    for (settings, status, phrases) in cases {
        tiny.write("site/kbake-overlay.toml", settings);
        tiny.dry_run(&WITH_SITE).fails(status, &[phrases, &["site/kbake-overlay.toml"]].concat());
    }
}

#[test]
fn a_script_that_cannot_start_is_named_with_the_remedy() {
    let (tiny, site) = (Tiny::new(), ["--overlay=site"]);
    tiny.write("site/usr/local/bin/hello", "#!/bin/sh\r\necho hello\r\n");
    let named = ["site/usr/local/bin/hello has Windows line ends, so it cannot start", "dos2unix"];
    tiny.dry_run(&site).fails(2, &named);
    tiny.bake(&site).fails(2, &named);

    // Neither of these has the mode of a program.
    tiny.write("marked/hello", "\u{feff}#!/bin/sh\n");
    tiny.dry_run(&["--overlay=marked"]).fails(0, &["warning: the script", "a byte order mark"]);
    tiny.write("marked/kbake-overlay.toml", "paths.'/hello'.mode = '0750'");
    tiny.dry_run(&["--overlay=marked"]).fails(2, &["a byte order mark"]);

    tiny.write("lean/etc/dpkg/dpkg.cfg.d/kbake-lean", "\u{feff}path-exclude=/usr/share/man/*\n");
    tiny.dry_run(&["--overlay=lean"]).fails(2, &["kbake-lean starts with a byte order mark"]);
}

#[test]
fn containerds_settings_must_be_toml_of_its_version() {
    let tiny = Tiny::new();
    let new_table = "[plugins.'io.containerd.cri.v1.runtime']\nenable_cdi = true";
    let cases: [(&str, &str, i32, &str); 5] = [
        ("conf.d/a.toml", "oom_score\u{a0}= 1", 2, "no-break or other special space"),
        (
            "config.toml",
            "version = 2\noom_score: 1",
            2,
            "cannot read /etc/containerd/config.toml:2:",
        ),
        ("conf.d/a.toml", "[plugins", 2, "cannot read /etc/containerd/conf.d/a.toml:1:"),
        ("conf.d/a.toml", new_table, 2, "conf.d/a.toml has tables of version 3"),
        ("conf.d/a.conf", "", 0, "conf.d/a.conf is not merged"),
    ];
    for (number, (name, text, status, phrase)) in cases.into_iter().enumerate() {
        tiny.write(&format!("{number}/etc/containerd/{name}"), text);
        tiny.dry_run(&[&format!("--overlay={number}")]).fails(status, &[phrase]);
    }
}

#[test]
fn modes_that_a_umask_may_have_closed_need_one_line() {
    let tiny = Tiny::new();
    tiny.write("site/etc/motd", "");
    shell(tiny.path(), "chmod -R go= site");
    let phrases = ["may be due to a umask", "site/kbake-overlay.toml", "`private = false`"];
    tiny.dry_run(&["--overlay=site"]).fails(2, &phrases);
    tiny.write("site/kbake-overlay.toml", "private = false");
    tiny.dry_run(&["--overlay=site"]).succeeds();
}

#[test]
fn an_env_file_or_a_nested_git_folder_is_left_out_unless_it_is_named() {
    let tiny = Tiny::new();
    tiny.write("site/opt/app/.env", "TOKEN=1");
    tiny.write("site/opt/app/.git/config", "");
    let line = "\"/opt/app/.env\" = {}";
    tiny.dry_run(&["--overlay=site"]).fails(0, &["site/opt/app/.env is left out", line]);
    tiny.write("site/kbake-overlay.toml", format!("[paths]\n{line}"));
    let said = tiny.dry_run(&["--overlay=site"]).fails(0, &["site/opt/app/.git is left out"]);
    assert!(!said.contains(".env"), "{said}");
}

#[test]
fn a_file_that_the_disk_would_not_keep_is_named() {
    let tiny = Tiny::new();
    tiny.write("site/etc/ssh/ssh_host_ca.pub", "the authority");
    tiny.write("site/tmp/installer", "for a script");
    tiny.dry_run(&["--overlay=site"]).fails(0, &["/tmp/installer", "only during the bake"]);
    tiny.write("site/etc/ssh/ssh_host_rsa_key", "a key");
    tiny.dry_run(&["--overlay=site"]).fails(2, &["ssh_host_rsa_key, which must be different"]);
}
