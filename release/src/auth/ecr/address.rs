//! Recognises ECR's host names.

/// The parts of an ECR host name.
#[derive(Debug, PartialEq)]
pub(crate) struct Address {
    pub(super) account: String,
    pub(super) region: String,
    pub(super) fips: bool,
}

impl Address {
    /// Returns `None` unless the domain is Amazon's own, since an ECR host is sent the account's token.
    pub(crate) fn parse(host: &str) -> Option<Self> {
        let (account, service, region) = match host.split('.').collect::<Vec<_>>()[..] {
            [
                account,
                "dkr",
                service @ ("ecr" | "ecr-fips"),
                region,
                "amazonaws",
                ref rest @ ..,
            ] if matches!(rest, ["com"] | ["com", "cn"] | ["eu"]) => (account, service, region),
            [account, service @ ("dkr-ecr" | "dkr-ecr-fips"), region, "on", "aws"] => {
                (account, service, region)
            }
            _ => return None,
        };
        let fips = service.ends_with("-fips");
        (account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit())).then(|| Self {
            account: account.to_owned(),
            region: region.to_owned(),
            fips,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_amazons_hosts_are_ecr() {
        let region = |host| Address::parse(&format!("123456789012.{host}")).map(|it| it.region);
        assert_eq!(region("dkr.ecr.eu-west-1.amazonaws.com").unwrap(), "eu-west-1");
        assert_eq!(region("dkr.ecr.cn-north-1.amazonaws.com.cn").unwrap(), "cn-north-1");
        assert_eq!(region("dkr-ecr-fips.us-east-1.on.aws").unwrap(), "us-east-1");
        assert_eq!(region("dkr.ecr.eu-west-1.amazonaws.com.example.com"), None);
        assert_eq!(Address::parse("public.ecr.aws"), None);
    }
}
