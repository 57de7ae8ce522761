//! Values, the two forms of placeholders, and the limits of Jinja. The binary's tests ask Jinja2 itself.

use anyhow::Result;

use super::assert_refused;
use crate::{Syntax, TextFile, Values};

fn render(syntax: Syntax, text: &str, assignments: &[&str]) -> Result<String> {
    let mut values = Values::default();
    assignments.iter().try_for_each(|assignment| values.set(assignment))?;
    Ok(syntax.render(&TextFile::new("t.in", text), &values)?.text().to_owned())
}

#[test]
fn a_set_value_is_typed_only_where_that_keeps_its_spelling() {
    let cases = [
        ("2", "2"),
        ("true", "true"),
        ("1.5", "1.5"),
        ("1.10", "\"1.10\""),
        ("007", "\"007\""),
        ("no", "\"no\""),
        ("'2'", "\"2\""),
        ("[a, 1]", "[\"a\", 1]"),
        ("a: b # c=d", "\"a: b # c=d\""),
        ("", "\"\""),
        ("null", "\"null\""),
        ("{region}", "\"{region}\""),
        ("{{ .Labels.instance }}", "\"{{ .Labels.instance }}\""),
        ("[007, 1.10, no, 1.5, null]", "[\"007\", \"1.10\", \"no\", 1.5, null]"),
        ("{a: 1}", "{\"a\": 1}"),
    ];
    for (text, json) in cases {
        assert_eq!(
            render(Syntax::Jinja, "{{ a['b-c'] | json }}", &[&format!("a.b-c={text}")]).unwrap(),
            json
        );
    }
    assert_refused(Values::default().set("a"), "KEY=VALUE");
    assert_refused(Values::default().set("a..b=1"), "KEY=VALUE");
    for assignment in ["n=a\nfoo: b", "n=a\rb", "n=\"a\\nb\"", "n=[\"a\\nb\"]"] {
        assert_refused(Values::default().set(assignment), "`set` n has a line break");
    }
}

#[test]
fn later_values_merge_into_earlier_ones() {
    let mut values = Values::default();
    values
        .add_file(&TextFile::new(
            "v",
            "grains: {cloud: aws}\npillar: {a: 1, b: 1, c: yes, d: 129e6}",
        ))
        .unwrap();
    values.add_pillar(&TextFile::new("p", "b: {{ grains.cloud }}\n---\n")).unwrap();
    let text = Syntax::Jinja.render(&TextFile::new("t", "{{ pillar }}"), &values).unwrap();
    assert_eq!(text.text(), "{'a': 1, 'b': 'aws', 'c': True, 'd': '129e6'}");
    assert_refused(values.add_file(&TextFile::new("v", "- a")), "v:1:1: values must be a mapping");
}

#[test]
fn placeholders_are_filled_and_other_dollars_stay() {
    let values = ["pillar.dns_server=10.0.0.10", "pillar.dns_domain=a-b.local"];
    let pillar =
        "a: __PILLAR__DNS__DOMAIN__.\nb: __PILLAR__DNS__SERVER____PILLAR__DNS__SERVER__ $X\n";
    assert_eq!(
        render(Syntax::Pillar, pillar, &values).unwrap(),
        "a: a-b.local.\nb: 10.0.0.1010.0.0.10 $X\n"
    );
    assert_eq!(
        render(Syntax::Pillar, "a: __DNS__SERVER__ __FILE__ APP__DB__HOST__", &values).unwrap(),
        "a: 10.0.0.10 __FILE__ APP__DB__HOST__"
    );
    assert_refused(render(Syntax::Pillar, "a: __DNS__SERVER__", &[]), "pillar.dns_server=VALUE");
    let env = "# $NONE\na: $DNS_SERVER_IP ${DNS_DOMAIN}x $(POD_IP) $i $1 $$HOME $$ $\n";
    assert_eq!(
        render(Syntax::Env, env, &values).unwrap(),
        "# $NONE\na: 10.0.0.10 a-b.localx $(POD_IP) $i $1 $HOME $$ $\n"
    );
    assert_refused(
        render(Syntax::Env, "a: 1\nb: $DNS_REPLICAS", &[]),
        "t.in:2:4: $DNS_REPLICAS has no value",
    );
}

#[test]
fn a_placeholder_gets_its_value_as_that_was_written() {
    let mut values = Values::default();
    values.add_file(&TextFile::new("v", "TAG: 1.10\nMODE: 0644\nZONE: no\nNONE: ~")).unwrap();
    values.set("DEBUG=true").unwrap();
    let render = |text| Syntax::Env.render(&TextFile::new("t", text), &values);
    assert_eq!(render("a: $TAG $MODE $ZONE $DEBUG").unwrap().text(), "a: 1.10 0644 no true");
    assert_refused(render("a: $NONE"), "$NONE has no value");
}

#[test]
fn a_value_in_a_placeholder_stays_one_value() {
    assert_eq!(render(Syntax::Env, "a: '$X'", &["X=b: c # d"]).unwrap(), "a: 'b: c # d'");
    for value in ["b: c", "b # c", "*b", "'b', c", "b, c"] {
        assert_refused(
            render(Syntax::Env, "a: [$X]", &[&format!("X={value}")]),
            "t.in:1:5: the value",
        );
    }
    let mut values = Values::default();
    values.add_file(&TextFile::new("v", "X: \"b\\nc: d\"")).unwrap();
    let template = TextFile::new("t.in", "a: $X");
    assert_refused(Syntax::Env.render(&template, &values), "t.in:1:4: the value");
}

#[test]
fn a_value_that_jinja_prints_stays_text_or_is_refused() {
    let render = |template: &str, value: &str| {
        let mut values = Values::default();
        values.add_pillar(&TextFile::new("p", format!("port: 1-2\npw: {value:?}"))).unwrap();
        let template = TextFile::new("t.in", format!("port: {{{{ pillar.port }}}}\n{template}"));
        Syntax::Jinja.render(&template, &values).map(|text| text.text().replace("port: 1-2\n", ""))
    };
    for (template, value) in [
        ("pw: {{ pillar.pw }}", "abc #def"),
        ("pw: {{ pillar.pw }}", "a\n---\nkind: Secret"),
        ("pw: {{ pillar.pw }}", "a: b"),
        ("pw: {{ pillar.pw }}", "'a'"),
        ("pw: \"{{ pillar.pw }}\"", "a\\tb"),
        ("pw: |\n  {{ pillar.pw }}", "a\nb: c"),
        ("pw: {{ ('x' ~ pillar.pw) | upper }}", "abc #def"),
        ("pw: {{ pillar.pw.split(',')[0] }}", "abc #def,g"),
        ("{% macro m(a) %}pw: {{ a }}{% endmacro %}{{ m(pillar.pw) }}", "abc #def"),
    ] {
        let result = render(template, value);
        assert!(!format!("{result:?}").contains(value), "the message shows the secret");
        assert_refused(result, "t.in: the value of pillar.pw would change");
    }
    for (template, value, expected) in [
        ("pw: {{ pillar.pw | yaml_dquote }}", "abc #def\\", "pw: \"abc #def\\\\\""),
        ("pw: '{{ pillar.pw }}'", "abc #def", "pw: 'abc #def'"),
        ("pw: {{ pillar.pw }}", "https://a/b?c=d#e", "pw: https://a/b?c=d#e"),
        ("pw: |\n  {{ pillar.pw | indent(2) }}", "a\nb: c", "pw: |\n  a\n  b: c"),
        ("pw: {{ pillar.pw | safe }}", "[a, b]", "pw: [a, b]"),
        ("cpu: {{ pillar.pw }}", "\"200m\"", "cpu: \"200m\""),
        ("{% set item = '{a: 1},' %}l: [{{ item }}]", "a, b", "l: [{a: 1},]"),
    ] {
        assert_eq!(render(template, value).unwrap(), expected);
    }
}

#[test]
fn a_number_in_a_file_keeps_its_spelling() {
    let mut values = Values::default();
    values.add_file(&TextFile::new("v", "tag: 1.10\nmode: 0644\nn: 2")).unwrap();
    let template = TextFile::new("t", "app:{{ tag }} {{ mode }} {{ n + 1 }}");
    assert_eq!(Syntax::Jinja.render(&template, &values).unwrap().text(), "app:1.10 0644 3");
}

#[test]
fn the_federation_map_is_a_list_item_or_nothing() {
    let placeholders = [
        (Syntax::Pillar, "__PILLAR__FEDERATIONS__DOMAIN__MAP__", ""),
        (Syntax::Env, "$FEDERATIONS_DOMAIN_MAP", ""),
        (Syntax::Jinja, "{{ pillar['federations_domain_map'] }}", "  \n"),
    ];
    for (syntax, placeholder, unset) in placeholders {
        let text = format!("a:\n  - b\n  {placeholder}\nc: d\n");
        assert_eq!(render(syntax, &text, &[]).unwrap(), format!("a:\n  - b\n{unset}c: d\n"));
        for map in ["x=x.org,y=y.org", "- --federations=x=x.org,y=y.org", "{x: x.org, y: y.org}"] {
            let rendered =
                render(syntax, &text, &[&format!("pillar.federations_domain_map={map}")]);
            assert_eq!(rendered.unwrap(), "a:\n  - b\n  - --federations=x=x.org,y=y.org\nc: d\n");
        }
    }
}

#[test]
fn salts_lookups_work_offline() {
    let text = "{{ salt.pillar.get('a:b') }} {{ salt['pillar.get']('x:y', 2) }} {{ salt['grains.get']('z', default=3) }}";
    assert_eq!(render(Syntax::Jinja, text, &["pillar.a.b=1"]).unwrap(), "1 2 3");
}

#[test]
fn a_template_that_cannot_render_says_where_and_why() {
    let repeat = |body: &str| {
        format!("{{% set n = namespace(s='ab') %}}{{% for i in range(9999) %}}{body}{{% endfor %}}")
    };
    let cases = [
        ("a\n{{ pillar['dns_domain'] }}".to_owned(), "t.in:2: undefined"),
        ("{% set x = pillar.port %}\n\n{{ x }}".to_owned(), "undefined"),
        ("{{ pillar.x | yaml_dquote }}".to_owned(), "t.in:1: undefined"),
        (
            "\n{% set x = salt['mine.get']('a') %}".to_owned(),
            "t.in:2: invalid operation: salt['mine.get'] needs a Salt master",
        ),
        ("{{ .Values.x }}".to_owned(), "helm"),
        ("{% set l = [] %}{% do l.append(l) %}{{ l }}".to_owned(), "holds itself"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}".to_owned(), "recursion"),
        (
            "{% macro m(l) %}{{ m(l + l) }}{% endmacro %}{{ m([1]) }}".to_owned(),
            "limit of 2000000 steps",
        ),
        (repeat("{% for j in range(9999) %}{% endfor %}"), "limit of 2000000 steps"),
        (repeat("{{ 'x' * 9999 }}"), "limit of 16 MiB"),
        (repeat("{% set n.s = n.s ~ n.s %}"), "limit of 2000000 steps"),
        (repeat("{% set n.s = [n.s] %}"), "limit of 200 levels"),
    ];
    for (text, phrase) in cases {
        assert_refused(render(Syntax::Jinja, &text, &[]), phrase);
    }
}

#[test]
fn a_template_too_deep_for_the_compiler_is_refused_and_one_at_the_limit_is_not() {
    let sum = |terms| format!("{{{{ 0{} }}}}", " + 1".repeat(terms));
    let choice = |branches| format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(branches));
    assert_eq!(render(Syntax::Jinja, &sum(999), &[]).unwrap(), "999");
    assert_eq!(render(Syntax::Jinja, &choice(200).repeat(2), &[]).unwrap(), "");
    assert_refused(render(Syntax::Jinja, &sum(100_000), &[]), "limit of 1000 names");
    assert_refused(render(Syntax::Jinja, &choice(20_000), &[]), "limit of 200 `elif`s");
}

#[test]
fn a_text_that_yaml_would_give_another_type_needs_quotes() {
    for (syntax, placeholder) in [
        (Syntax::Jinja, "{{ pillar.pw }}"),
        (Syntax::Pillar, "__PILLAR__PW__"),
        (Syntax::Env, "$PW"),
    ] {
        let fill = |template: &str, value: &str| {
            render(syntax, &template.replace('@', placeholder), &[&format!("pillar.pw='{value}'")])
        };
        for value in ["null", "~", "0123", "1.10", "1e3", "no", "N", "0x1F", "1_000", "+1", ".5"] {
            assert_refused(fill("a: @", value), "or be read as a number");
            for template in ["a: '@'", "a: app-@", "a: |\n  @\n"] {
                assert_eq!(fill(template, value).unwrap(), template.replace('@', value));
            }
        }
        for value in ["0", "53", "-1", "0.5", "true", "false", "1.2.3", "100m", "nan", "none"] {
            assert_eq!(fill("a: @", value).unwrap(), format!("a: {value}"));
        }
    }
}
