//! moto, as a check of the wire format that shares nothing with the stand-in.

use std::net::TcpStream;
use std::process::Command;

use super::rig::{EU, Sample, US};
use crate::support::process::{Daemon, free_port, wait_for};
use crate::support::result;
use crate::support::tools;
use crate::transfers::rig::{kbake, without_settings};

#[test]
fn a_private_publish_completes_against_moto() {
    let (sample, port) = (Sample::any(), free_port());
    let mut server = Command::new(tools().join("amis/venv/bin/moto_server"));
    without_settings(&mut server).env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
    server.args(["--host=127.0.0.1", &format!("--port={port}")]);
    let moto = Daemon::start(&mut server, &sample.folder().join("moto.log"));
    wait_for("moto", 120, || TcpStream::connect(("127.0.0.1", port)).is_ok());

    let mut publish = kbake("ami");
    publish.env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"));
    // moto loads each service when it is first called.
    publish.args(["publish", "--region", EU, "--region", US, "--timeout=5m"]).arg(sample.folder());
    let published = result(publish.args(["--ssm-parameter", "/nodes/ami"]), 0);
    for (region, state) in [(EU, "uploaded"), (US, "copied")] {
        let region = &published["regions"][region];
        assert!(region["state"] == state && region["parameter"] == "/nodes/ami", "{region}");
        assert!(region["ami"].as_str().unwrap().starts_with("ami-"));
    }
    assert_eq!(moto.log().matches("/blocks/").count(), 6);
}
