//! Every call to EC2, EBS, SSM, KMS and Auto Scaling in one region. No type of the SDK leaves this folder.
//!
//! Each call that changes something is safe to repeat if its reply is lost.

mod account;
mod blocks;
mod images;
mod instances;
mod launches;
mod parameters;
mod snapshots;

use std::error::Error;

use anyhow::Result;
use aws_sdk_ec2::error::SdkError;
use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification};
use kbake_common::progress::Progress;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use tokio::sync::OnceCell;

pub(super) use self::blocks::BLOCK;
pub(super) use self::instances::{Placement, Subnet};
use super::values::Region;
use crate::auth::aws::Sdk;
use crate::cloud::label::Tags;

/// EC2 can deny for a while that a new AMI or snapshot exists. These codes are retried unless the caller expects them.
const LAGGING: [&str; 2] = ["InvalidAMIID.NotFound", "InvalidSnapshot.NotFound"];
/// A page size that every listing here allows. Without one, some return everything in one huge reply.
const PAGE: i32 = 100;

pub(super) struct Api {
    pub(super) region: Region,
    pub(super) transfers: Transfers,
    /// Whether the region encrypts every snapshot, which is asked only once.
    default_encryption: OnceCell<bool>,
    sdk: Sdk,
    autoscaling: aws_sdk_autoscaling::Client,
    ebs: aws_sdk_ebs::Client,
    ec2: aws_sdk_ec2::Client,
    kms: aws_sdk_kms::Client,
    ssm: aws_sdk_ssm::Client,
}

/// An error reply whose code the caller has named as a possible answer.
pub(super) struct ExpectedRefusal {
    code: String,
    pub(super) error: anyhow::Error,
}

/// The future of the SDK's `send()`.
trait Sending<T>: Future<Output = Result<T, SdkError<Self::Error>>> {
    type Error: Error + Send + Sync + 'static;
}

impl<T, E: Error + Send + Sync + 'static, F: Future<Output = Result<T, SdkError<E>>>> Sending<T>
    for F
{
    type Error = E;
}

impl Api {
    pub(super) fn new(transfers: &Transfers, sdk: Sdk, region: &Region) -> Self {
        let config = sdk.config(region.as_str());
        Self {
            region: region.clone(),
            transfers: transfers.clone(),
            default_encryption: OnceCell::new(),
            sdk,
            autoscaling: aws_sdk_autoscaling::Client::new(&config),
            ebs: aws_sdk_ebs::Client::new(&config),
            ec2: aws_sdk_ec2::Client::new(&config),
            kms: aws_sdk_kms::Client::new(&config),
            ssm: aws_sdk_ssm::Client::new(&config),
        }
    }

    pub(super) fn progress(&self) -> &dyn Progress {
        self.transfers.progress()
    }

    /// Makes the call that needs the IAM permission `action`, under the retry policy.
    async fn call<T, F: Sending<T>>(&self, action: &str, send: impl Fn() -> F) -> Result<T> {
        self.call_expecting(action, &[], send).await?.map_err(|expected| expected.error)
    }

    /// Like [`Self::call`], but an error reply with one of `codes` is returned as the inner `Err`, and not retried.
    async fn call_expecting<T, F: Sending<T>>(
        &self,
        action: &str,
        codes: &[&str],
        send: impl Fn() -> F,
    ) -> Result<Result<T, ExpectedRefusal>> {
        let attempt = || async {
            // The SDK's futures are boxed, because they are large and would bloat every future that awaits them.
            let refusal = match self.sdk.attempt(Box::pin(send())).await? {
                Ok(output) => return Ok(Ok(output)),
                Err(refusal) => refusal,
            };
            let code = refusal.code.clone();
            // The code decides and not the HTTP status, since EC2 reports a lack of capacity with a 500.
            let is_answer = codes.contains(&&*code) && !refusal.is_temporary();
            match refusal.into_fault(action) {
                Fault::Permanent(error) | Fault::Temporary { error, .. } if is_answer => {
                    Ok(Err(ExpectedRefusal { code, error }))
                }
                Fault::Permanent(error) if LAGGING.contains(&&*code) => {
                    Err(Fault::temporary(error))
                }
                fault => Err(fault),
            }
        };
        self.transfers.retry(attempt).await
    }

    /// Every page of a listing. `split` gives a page's items and the token of the next.
    async fn list<T, I, F: Sending<T>>(
        &self,
        action: &str,
        send: impl Fn(Option<String>) -> F,
        split: impl Fn(T) -> (Option<Vec<I>>, Option<String>),
    ) -> Result<Vec<I>> {
        let (mut all, mut token) = (Vec::new(), None);
        loop {
            let (items, next) = split(self.call(action, || send(token.clone())).await?);
            all.extend(items.into_iter().flatten());
            token = next.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(all);
            }
        }
    }

    /// Adds or changes tags on images and snapshots.
    pub(super) async fn tag(&self, ids: &[String], tags: &Tags) -> Result<()> {
        let call = self.ec2.create_tags().set_resources(Some(ids.to_vec())).set_tags(to_tags(tags));
        self.call("ec2:CreateTags", || call.clone().send()).await.map(drop)
    }
}

fn to_filters(filters: &[(&str, &str)]) -> Option<Vec<Filter>> {
    let filter = |&(name, value): &(&str, &str)| Filter::builder().name(name).values(value).build();
    (!filters.is_empty()).then(|| filters.iter().map(filter).collect())
}

fn to_tags(tags: &Tags) -> Option<Vec<Tag>> {
    Some(tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect())
}

fn tags_for(kind: ResourceType, tags: &Tags) -> TagSpecification {
    TagSpecification::builder().resource_type(kind).set_tags(to_tags(tags)).build()
}

fn from_tags(tags: Option<Vec<Tag>>) -> Tags {
    let pair = |tag: Tag| Some((tag.key?, tag.value.unwrap_or_default()));
    tags.into_iter().flatten().filter_map(pair).collect()
}

/// The text of an optional string or enum of the SDK's. It is empty if the reply lacks the field.
fn text_of(value: Option<impl AsRef<str>>) -> String {
    value.map(|value| value.as_ref().to_owned()).unwrap_or_default()
}
