//! moto and virt-firmware, as checks of formats that share nothing with kbake or its stand-in.

use std::net::TcpStream;
use std::process::Command;

use super::rig::{EU, Sample, US, sole};
use super::stand_in::StandIn;
use crate::support::process::{Daemon, free_port, wait_for};
use crate::support::{Run, result, tools, write};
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

#[test]
fn an_arm64_image_with_secure_boot_gets_variables_that_virt_firmware_reads() {
    let (aws, sample) = (StandIn::start(), Sample::any().signed_for("arm64"));
    sample.publish(&aws, &[EU]).arg("--test").succeeds();
    assert_eq!(aws.with(EU, |it| it.asked.clone()), ["m6g.large subnet-default-a on-demand"]);
    let attributes = sole(&aws, EU).0.attributes;
    assert_eq!([&attributes["Architecture"], &attributes["BootMode"]], ["arm64", "uefi"]);

    let mut read = Command::new(tools().join("amis/venv/bin/virt-fw-vars"));
    let shown = read
        .args(["--print", "--verbose", "--input"])
        .arg(write(sample.folder().join("variables"), &attributes["UefiData"]))
        .succeeds();
    for wanted in
        ["name=PK ", "name=KEK ", "Microsoft Corporation UEFI CA 2011", "Microsoft UEFI CA 2023"]
    {
        assert!(shown.contains(wanted), "no {wanted} in {shown}");
    }
}
