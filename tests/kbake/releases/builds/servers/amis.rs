//! A build's AMIs are adopted, shared, pointed at and checked.

use serde_json::json;

use crate::amis::rig::{EU, Sample, US};
use crate::amis::stand_in::StandIn;
use crate::images::rig::tiny::Tiny;
use crate::releases::builds::rig::Team;
use crate::releases::text;
use crate::support::{Run, result};
use crate::transfers::rig::minio::{Minio, point_at};
use crate::transfers::rig::proxy::Proxy;

#[test]
fn an_ami_is_adopted_without_its_disk_and_its_parameter_follows_a_rollback() {
    let (tiny, minio, aws) = (Tiny::new(), Minio::start(), StandIn::start());
    let store = Proxy::watching(&minio.host);
    let table = format!("[ami]\nregion = '{EU}'\nssm-parameter = '/staging/ami'");
    let team = Team::with_image(&tiny, "s3://bucket/k8s", &table).connected(|command| {
        aws.point(point_at(command, &store.host));
    });
    let [(old, old_ami), (new, new_ami)] = [1, 2].map(|day| {
        let sample = Sample::new(day, "v1.32.3", &format!("2026-01-0{day}T00:00:00Z"));
        let amis =
            result(team.kbake(&format!("ami publish --region {EU}")).arg(sample.folder()), 0);
        let ami = text(&amis["regions"][EU]["ami"]).to_owned();
        (team.release_image(sample.folder(), &json!({ "amis": amis })), ami)
    });
    let parameters =
        || ["/staging/ami", "/live/ami"].map(|name| aws.parameter(EU, name).unwrap_or_default());

    // One bucket serves both stages here, so the disk has no other reason to be read.
    team.write(
        "live.toml",
        format!(
            "[ami]\nregion = ['{EU}', '{US}']\nshare = '210987654321'\nssm-parameter = '/live/ami'
             [upload]\ndestination = 's3://bucket/k8s'"
        ),
    );
    let (promote, changes) =
        (format!("promote s3://bucket/k8s {new} --config live.toml"), aws.changes());
    assert!(team.builds(&promote).arg("--dry-run").succeeds().contains("Would adopt tiny"));
    assert_eq!(aws.changes(), changes);
    assert_eq!(result(&mut team.builds(&promote), 0)["images"][0]["imported"], false);
    assert_eq!(
        store.requests(|it| it.method == "GET" && it.target.ends_with("/disk.raw")).len(),
        0
    );
    assert_eq!(parameters(), [&*new_ami, &*new_ami]);
    assert_eq!(aws.parameter(US, "/live/ami").unwrap(), aws.amis(US)[0]);
    assert!(aws.with(EU, |region| region.images[&new_ami].shared_with.contains("210987654321")));
    team.builds("check s3://bucket/k8s").succeeds();

    // A copy in another store has no say over these parameters.
    team.builds(&format!("promote s3://bucket/k8s {old} --to elsewhere")).succeeds();
    assert_eq!(parameters(), [&*new_ami, &*new_ami]);
    let back = format!("promote s3://bucket/k8s {old} --to s3://bucket/k8s --rollback");
    let removed = aws.with(EU, |region| region.images.remove(&old_ami)).unwrap();
    assert_eq!(
        team.faults(&format!("s3://bucket/k8s {old}")),
        [format!("missing machine-image {old_ami} in {EU}")]
    );
    team.builds(&back).fails(1, &["is gone", "[ami]"]);
    assert_eq!(minio.text("k8s/v1.32.3/build.txt").unwrap(), new);

    aws.with(EU, |region| region.images.insert(old_ami.clone(), removed));
    team.builds(&back).succeeds();
    assert_eq!(parameters(), [&*old_ami, &*new_ami]);
}
