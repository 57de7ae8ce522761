//! A stand-in for Ceph's Swift gateway: the real Swift, which never gets to see `If-None-Match`.

use std::path::Path;
use std::process::Command;

use super::Bucket;
use super::openstack::OpenStack;
use crate::transfers::rig::proxy::{Action, Proxy};

pub(crate) struct Ceph {
    pub(crate) swift: OpenStack,
    pub(crate) gateway: Proxy,
}

impl Bucket for Ceph {
    fn start() -> Self {
        let swift = OpenStack::start();
        let gateway = Proxy::start(&swift.store_host(), |_| Action::DropHeader("if-none-match"));
        Self { swift, gateway }
    }

    fn url(&self) -> String {
        self.swift.url()
    }

    fn store_host(&self) -> String {
        self.gateway.host.clone()
    }

    fn point_at_store(&self, command: &mut Command, host: &str) {
        self.swift.point_at_store(command, host);
    }

    fn read(&self, name: &str) -> Vec<u8> {
        self.swift.read(name)
    }

    fn write(&self, name: &str, file: &Path) {
        self.swift.write(name, file);
    }

    fn names(&self) -> Vec<String> {
        self.swift.names()
    }
}
