//! Credentials that come from a role.

use std::process::Command;

use tempfile::TempDir;

use crate::support::{Run, folder, write};
use crate::transfers::rig::minio::upload;
use crate::transfers::rig::proxy::{Action, Proxy};
use crate::transfers::rig::registry::Registry;

/// An upload by a profile that assumes a role at `sts`, and names no region.
fn by_role(sts: &str, settings: &str, work: &TempDir) -> Command {
    let profiles = format!(
        "[default]\nrole_arn = arn:aws:iam::123456789012:role/r\nsource_profile = base\n{settings}\n\
         [profile base]\naws_access_key_id = dummy\naws_secret_access_key = dummy\n"
    );
    let mut command = upload("127.0.0.1:9");
    command.arg(write(work.path().join("file"), "")).arg("s3://bucket");
    command.env("AWS_CONFIG_FILE", write(work.path().join("config"), profiles));
    command.env("AWS_ENDPOINT_URL_STS", sts);
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"] {
        command.env_remove(name);
    }
    command
}

#[test]
fn a_role_is_asked_for_with_no_region_and_a_profile_with_mfa_gets_its_remedy() {
    let denial = "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>";
    let sts = Proxy::start("", |_| Action::Reply(403, Vec::new(), denial.into()));
    by_role(
        &format!("http://{}", sts.host),
        "mfa_serial = arn:aws:iam::123456789012:mfa/me",
        &folder(),
    )
    .fails(1, &["AccessDenied", "mfa_serial", "export-credentials"]);
    assert_eq!(sts.count("POST", ""), 1);
}

#[test]
fn the_ca_bundle_reaches_sts() {
    // Any server with a private CA shows whether the handshake is passed.
    let (server, ca) = Registry::with_private_ca();
    let (work, sts) = (folder(), format!("https://{}", server.host));
    by_role(&sts, "", &work).fails(1, &["invalid peer certificate"]);
    let said = by_role(&sts, "", &work)
        .env("AWS_CA_BUNDLE", ca)
        .fails(1, &["cannot load the AWS credentials"]);
    assert!(!said.contains("certificate"), "{said}");
}
