//! Templates' placeholders, and the rewrite of addons, which a second time must change nothing.

#![no_main]

use kbake_manifests::{Mapping, Overrides, ResourcePolicy, Rules, TextFile, Syntax, Values, edit};

libfuzzer_sys::fuzz_target!(init: use_one_thread(), |bytes: &[u8]| {
    let Ok(source) = TextFile::read("in.yaml", bytes) else { return };
    assert_eq!(source.bytes(), bytes);
    read_as_template(&source);
    rewrite(source);
});

/// Handing each small input to another thread takes longer than the work.
fn use_one_thread() {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
}

fn read_as_template(source: &TextFile) {
    let mut values = Values::default();
    values.set("pillar.a=b: 'c").unwrap();
    _ = Syntax::of_text(source.text());
    for syntax in [Syntax::Pillar, Syntax::Env] {
        _ = syntax.render(source, &values);
    }
    _ = (values.add_pillar(source), Overrides::new(source.clone()));
}

fn rewrite(source: TextFile) {
    let sources = [source];
    if let Ok(untouched) = edit(&sources, &Mapping::default(), &ResourcePolicy::default()) {
        assert_eq!(untouched.manifests[0].text(), sources[0].text());
    }
    let rules = Rules { registry: Some("r.example".into()), ..Rules::default() };
    let policy = ResourcePolicy {
        drop_cpu_limits: true,
        memory_limit: Some("200Mi".parse().unwrap()),
        requests_match_limits: true,
        overrides: None,
    };
    let mapping = Mapping::new(&rules).unwrap();
    if let Ok(once) = edit(&sources, &mapping, &policy) {
        let twice = edit(&once.manifests, &mapping, &policy).unwrap();
        assert_eq!(twice.manifests[0].text(), once.manifests[0].text());
    }
}
