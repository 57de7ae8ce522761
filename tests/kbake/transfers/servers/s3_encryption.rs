//! Buckets whose policy demands that each write asks for encryption.

use crate::support::{Run, folder, write};
use crate::transfers::rig::minio::{Minio, point_at, upload};
use crate::transfers::rig::{MIB, kbake, noise};

#[test]
fn a_policy_that_demands_the_header_is_met_and_named() {
    let (minio, files) = (Minio::start(), folder());
    let session = minio.session_that_must_encrypt();
    let file = write(files.path().join("a.txt"), "a");
    let mut command = upload(&minio.host);
    command.arg(file).args(["s3://bucket/v1", "--marker=stable.txt=v1.32.3"]);
    for (variable, field) in [
        ("AWS_ACCESS_KEY_ID", "AccessKeyId"),
        ("AWS_SECRET_ACCESS_KEY", "SecretAccessKey"),
        ("AWS_SESSION_TOKEN", "SessionToken"),
    ] {
        command.env(variable, session[field].as_str().unwrap());
    }
    command.fails(1, &["AccessDenied", "--sse"]);
    command.arg("--sse=aes256").succeeds();
    minio.assert_holds("v1/a.txt", b"a");
    assert!(minio.head("v1/stable.txt").contains("x-amz-server-side-encryption: aes256"));
    command.arg("--sse-kms-key-id=test-key").fails(2, &["AES256 uses S3's own key"]);
    kbake("upload").args([files.path(); 2]).arg("--sse=AES256").fails(2, &["are for S3"]);
}

#[test]
fn a_release_encrypts_large_files_and_its_own_records_with_a_key() {
    let (minio, project) = (Minio::start(), folder());
    write(project.path().join("disk"), noise(1, 9 * MIB));
    let upload = "path = 'disk'\ndestination = 's3://bucket'\nsse-kms-key-id = 'test-key'";
    write(project.path().join("kbake.toml"), format!("kubernetes = 'v1.32.3'\n[upload]\n{upload}"));
    point_at(kbake("release").current_dir(&project), &minio.host).succeeds();
    let build = format!("v1.32.3/{}", minio.text("v1.32.3/build.txt").unwrap());
    minio.assert_holds(&format!("{build}/files/disk"), &noise(1, 9 * MIB));
    for name in ["files/disk", "release.json", "receipts/files.json"] {
        let headers = minio.head(&format!("{build}/{name}"));
        assert!(headers.contains("x-amz-server-side-encryption: aws:kms"), "{name}: {headers}");
    }
}
