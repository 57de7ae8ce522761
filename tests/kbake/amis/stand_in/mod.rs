//! A strict stand-in for EC2, EBS, SSM, KMS and Auto Scaling, which speaks HTTP to the real SDK.
//!
//! It refuses what AWS documents that it refuses, and any parameter that it does not know. Its
//! lists have two items to a page before they are filtered, so some pages are empty.

mod account;
mod cloud;
mod ebs;
mod faults;
mod http;
mod images;
mod instances;
mod kms;
mod launches;
mod query;
mod snapshots;
mod ssm;

use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use self::cloud::{Cloud, Image, Region, Snapshot};
pub(crate) use self::ebs::BLOCK;
pub(crate) use self::faults::{Fault, Rule};

pub(crate) struct StandIn {
    port: u16,
    cloud: Arc<Mutex<Cloud>>,
}

impl StandIn {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // The default backlog is too short for every connection of an upload to open at once.
        rustix::net::listen(&listener, 1024).unwrap();
        let (port, cloud) =
            (listener.local_addr().unwrap().port(), Arc::new(Mutex::new(Cloud::new())));
        let weak = Arc::downgrade(&cloud);
        std::thread::spawn(move || {
            while let (Ok((socket, _)), Some(cloud)) = (listener.accept(), weak.upgrade()) {
                if lock(&cloud).is_closed {
                    break;
                }
                std::thread::spawn(move || http::serve(socket, &cloud));
            }
        });
        Self { port, cloud }
    }

    /// Sends a command's calls to those services here.
    pub(crate) fn point<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let url = format!("http://127.0.0.1:{}", self.port);
        command.envs(
            ["AUTO_SCALING", "EBS", "EC2", "KMS", "SSM"]
                .map(|it| (format!("AWS_ENDPOINT_URL_{it}"), &url)),
        )
    }

    /// All that it knows, to read or to change. It answers nobody meanwhile.
    pub(crate) fn state(&self) -> MutexGuard<'_, Cloud> {
        lock(&self.cloud)
    }

    pub(crate) fn with<T>(&self, region: &str, work: impl FnOnce(&mut Region) -> T) -> T {
        work(self.state().region(region))
    }

    pub(crate) fn amis(&self, region: &str) -> Vec<String> {
        self.with(region, |it| it.images.keys().cloned().collect())
    }

    pub(crate) fn parameter(&self, region: &str, name: &str) -> Option<String> {
        self.with(region, |it| it.parameters.get(name).cloned())
    }

    /// How many calls of `action` have arrived.
    pub(crate) fn calls(&self, action: &str) -> usize {
        self.state().log.iter().filter(|(_, logged)| logged == action).count()
    }

    /// How many calls have arrived that would change something.
    pub(crate) fn changes(&self) -> usize {
        let only_looks = |action: &str| action.starts_with("Describe") || action.starts_with("Get");
        self.state().log.iter().filter(|(_, action)| !only_looks(action)).count()
    }

    pub(crate) fn inject(&self, rule: Rule) {
        self.state().rules.push(rule);
    }

    /// Refuses `action` everywhere, as a policy would.
    pub(crate) fn deny(&self, action: &'static str) {
        self.inject(Rule::always(action, Fault::Deny));
    }

    /// Ends every fault.
    pub(crate) fn heal(&self) {
        self.state().rules.clear();
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.state().is_closed = true;
        let _wake_the_listener = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn lock(cloud: &Mutex<Cloud>) -> MutexGuard<'_, Cloud> {
    cloud.lock().unwrap_or_else(PoisonError::into_inner)
}
