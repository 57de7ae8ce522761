//! The values of EC2's flags. Each is checked against AWS's rules when it is parsed.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use derive_more::Display;
use serde::Serialize;

/// Each partition but `aws`, and how its regions' names start.
const PARTITIONS: [(&str, &str); 7] = [
    ("aws-cn", "cn-"),
    ("aws-us-gov", "us-gov-"),
    ("aws-eusc", "eusc-"),
    ("aws-iso", "us-iso-"),
    ("aws-iso-b", "us-isob-"),
    ("aws-iso-e", "eu-isoe-"),
    ("aws-iso-f", "us-isof-"),
];

/// Defines a string type whose only constructor is `$check`, which validates the text and may normalise it.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
        pub struct $name(String);

        impl $name {
            /// The value as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = anyhow::Error;

            fn from_str(text: &str) -> Result<Self> {
                $check(text.trim()).map(Self)
            }
        }
    };
}

checked_text!(
    /// A region, such as `eu-west-1`.
    Region, region
);
checked_text!(
    /// `PARTITION=NAME`, the AWS profile for one partition, or `NAME` for all the others.
    Profile, profile
);
checked_text!(
    /// `KEY=VALUE`.
    Tag, tag
);
checked_text!(
    /// The ARN of a KMS key, which says the region that it is for. `REGION=ARN` is read too.
    KmsKey, kms_key
);
checked_text!(
    /// An account's id, or the ARN of an organisation or of a unit in one.
    Grantee, grantee
);
checked_text!(
    /// The name of an SSM parameter.
    Parameter, parameter
);

impl Region {
    pub(super) fn partition(&self) -> &'static str {
        PARTITIONS
            .iter()
            .find(|(_, start)| self.0.starts_with(start))
            .map_or("aws", |partition| partition.0)
    }
}

impl Profile {
    pub(super) fn choose<'a>(profiles: &'a [Self], partition: &str) -> Option<&'a str> {
        let latest_first = || profiles.iter().rev().map(Self::as_str);
        let own =
            latest_first().find_map(|profile| profile.strip_prefix(partition)?.strip_prefix('='));
        own.or_else(|| latest_first().find(|profile| !profile.contains('=')))
    }
}

impl Tag {
    pub(super) fn pair(&self) -> (String, String) {
        let (key, value) = self.0.split_once('=').unwrap_or_default();
        (key.to_owned(), value.to_owned())
    }
}

impl KmsKey {
    pub(super) fn region(&self) -> &str {
        self.0.split(':').nth(3).unwrap_or_default()
    }
}

impl Grantee {
    /// The partition in an organisation's ARN, or `None` for an account's id, which does not name one.
    pub(super) fn partition(&self) -> Option<&str> {
        self.0.split(':').nth(1)
    }
}

fn region(text: &str) -> Result<String> {
    let (words, number) = text.rsplit_once('-').unwrap_or_default();
    let is_word =
        |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
    let digits = number.trim_end_matches(|character: char| character.is_ascii_lowercase());
    ensure!(
        words.contains('-') && words.split('-').all(is_word) && is_number(digits),
        "expected a region such as eu-west-1"
    );
    ensure!(digits == number, "that is a zone; its region is {words}-{digits}");
    Ok(text.to_owned())
}

fn profile(text: &str) -> Result<String> {
    let (partition, name) = text.split_once('=').unwrap_or(("aws", text));
    ensure!(
        !name.is_empty()
            && (partition == "aws" || PARTITIONS.iter().any(|known| known.0 == partition)),
        "expected NAME or PARTITION=NAME, with a partition such as aws, aws-cn or aws-us-gov"
    );
    Ok(text.to_owned())
}

fn tag(text: &str) -> Result<String> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    let (key, value) = (key.trim(), value.trim());
    // These are the limits of EBS's StartSnapshot, which are lower than EC2's.
    ensure!((1..=127).contains(&key.chars().count()), "a tag's key has 1 to 127 characters");
    ensure!(value.chars().count() <= 255, "a tag's value has at most 255 characters");
    ensure!(!text.contains(char::is_control), "a tag cannot hold a control character");
    for reserved in ["aws:", "kbake:", "kbake-tested", "kbake-trial"] {
        ensure!(
            !key.to_lowercase().starts_with(reserved),
            "keys that start with {reserved} are reserved"
        );
    }
    Ok(format!("{key}={value}"))
}

fn kms_key(text: &str) -> Result<String> {
    let (named, arn) =
        text.split_once('=').map_or((None, text), |(region, arn)| (Some(region), arn));
    match arn.split(':').collect::<Vec<_>>()[..] {
        ["arn", _, "kms", own, account, key] if is_account(account) && key.starts_with("key/") => {
            ensure!(
                named.is_none_or(|region| region == own),
                "that key is in {own}, and works only there"
            );
            Ok(arn.to_owned())
        }
        _ => bail!(
            "expected arn:aws:kms:REGION:ACCOUNT:key/ID, as EBS takes no alias or bare id; \
             `aws kms describe-key --key-id KEY` shows the ARN"
        ),
    }
}

fn grantee(text: &str) -> Result<String> {
    // AWS's console shows an account as 1234-5678-9012.
    let digits = text.replace('-', "");
    match text.split(':').collect::<Vec<_>>()[..] {
        [_] if is_account(&digits) => Ok(digits),
        ["arn", _, "organizations", "", account, what]
            if is_account(account)
                && (what.starts_with("organization/o-") || what.starts_with("ou/o-")) =>
        {
            Ok(text.to_owned())
        }
        _ => bail!(
            "expected an account's 12 digits, or an ARN such as \
             arn:aws:organizations::123456789012:organization/o-abcdefghij"
        ),
    }
}

fn parameter(text: &str) -> Result<String> {
    let is_legal =
        |character: char| character.is_ascii_alphanumeric() || "_.-/".contains(character);
    ensure!(text.chars().all(is_legal), "a parameter's name has only letters, digits and _.-/");
    let path = text.strip_prefix('/');
    let levels = Vec::from_iter(path.unwrap_or(text).split('/'));
    ensure!(
        !levels.contains(&"") && (path.is_some() || levels.len() == 1),
        "expected a name such as /kbake/v1.32/ami"
    );
    ensure!(levels.len() <= 15 && text.len() <= 900, "that name is too long or too deep for SSM");
    let top = levels[0].to_lowercase();
    ensure!(
        !top.starts_with("aws") && !top.starts_with("ssm"),
        "names that start with aws or ssm are reserved"
    );
    Ok(text.to_owned())
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_account(text: &str) -> bool {
    text.len() == 12 && is_number(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_aws_would_refuse_is_refused_here() {
        const KEY: &str = "arn:aws:kms:eu-west-1:123456789012:key/1";
        type Case<'a> = (fn(&str) -> Result<String>, &'a [&'a str], &'a [&'a str]);
        let cases: [Case; 6] = [
            (
                region,
                &["eu-west-1", "us-gov-east-1"],
                &["", "eu-west", "eu-west-1a", "a.test/b-c-1"],
            ),
            (profile, &["work", "aws-cn=china"], &["", "aws-cn=", "cn-north-1=china"]),
            (
                tag,
                &["a=", "team=a=b", "é=<&>"],
                &["a", "=b", "AWS:a=b", "kbake:digest=b", "a=\x07"],
            ),
            (
                kms_key,
                &[KEY, &format!("eu-west-1={KEY}")],
                &["alias/a", &format!("eu-west-2={KEY}")],
            ),
            (grantee, &["123456789012", "1234-5678-9012"], &["12345678901", "o-abcdefghij", "all"]),
            (parameter, &["ami", "/a/v1.32/b_c"], &["", "a/b", "/a/", "/a+b", "/aws/a"]),
        ];
        for (check, good, bad) in cases {
            good.iter().for_each(|text| assert!(check(text).is_ok(), "{text}"));
            bad.iter().for_each(|text| assert!(check(text).is_err(), "{text}"));
        }
    }

    #[test]
    fn a_partitions_own_profile_wins() {
        let profiles = ["aws-cn=china", "work"].map(|text| text.parse().unwrap());
        let chosen = |region: &str| Profile::choose(&profiles, Region(region.into()).partition());
        assert_eq!(["cn-north-1", "us-gov-west-1"].map(chosen), [Some("china"), Some("work")]);
        assert_eq!(Profile::choose(&profiles[..1], "aws"), None);
    }
}
