//! ECR in a build without the `aws` feature: it can be named, and never connected to.

use std::time::SystemTime;

use anyhow::Result;
use kbake_common::fail;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;

use super::Address;
use crate::auth::Secret;

pub(crate) enum Ecr {}

impl Ecr {
    pub(crate) async fn connect(_: Address, _: &Transfers) -> Result<Self> {
        fail!("this kbake was built without the `aws` feature";
            "install a default build, or log in to the registry with `docker login`")
    }

    pub(crate) async fn token(&self) -> Result<(Secret, SystemTime), Fault> {
        match *self {}
    }

    pub(crate) async fn has_repository(&self, _: &str) -> Result<bool> {
        match *self {}
    }

    pub(crate) async fn has_immutable_tags(&self, _: &str) -> Result<bool> {
        match *self {}
    }

    pub(crate) async fn not_made_on_push<'a>(&self, _: Vec<&'a str>) -> Result<Vec<&'a str>> {
        match *self {}
    }

    pub(crate) async fn create_repository(&self, _: &str) -> Result<()> {
        match *self {}
    }
}
