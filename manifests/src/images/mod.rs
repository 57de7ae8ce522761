//! Finds the images of a run, and moves them.

mod candidate;
mod fields;
mod label;
mod mapping;
mod name;
mod split;
mod walk;
mod words;
mod zone;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use anyhow::Result;
use kbake_common::reject;
use serde::Serialize;

pub use self::candidate::Reason;
use self::candidate::{Candidate, Evidence, Known, Part, Verdict};
use self::mapping::Fate;
pub use self::mapping::{Layout, Mapping, Rules};
use self::name::{Written, kubernetes_root};
use crate::pieces::{self, Piece};
use crate::problem::{Found, Problem};
use crate::setting_names::{LAYOUT, MAP};
use crate::source::Source;
use crate::yaml::{self, Intent, Node, Splice};

/// An image that the manifests name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Image {
    /// As the manifests write it, which may not be a valid reference.
    pub source: String,
    /// Its new name, if it moves.
    pub destination: Option<String>,
}

/// Something that looks like an image reference, and did not move.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct LeftAlone {
    pub file: String,
    pub line: usize,
    pub text: String,
    pub reason: Reason,
}

/// What a run found.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Findings {
    /// Each image once, in order of name.
    pub images: BTreeSet<Image>,
    /// How many references moved.
    pub moved: usize,
    /// In the order of the sources.
    pub left_alone: Vec<LeftAlone>,
}

/// A reference, and the name that replaces its own.
struct Move<'s> {
    candidate: &'s Candidate,
    name: String,
}

/// The new text of each piece in which an image moves, and what was found.
pub(crate) fn relocate(
    pieces: &[Piece<'_>],
    mapping: &Mapping,
) -> Result<(Vec<Option<String>>, Findings)> {
    // Any piece can teach a registry, so all are read before any is edited.
    let candidates = pieces::each(pieces, |_, text| walk::candidates(text))?;
    let mut plan = Plan {
        mapping,
        known: Known::new(mapping, candidates.iter().flatten()),
        findings: Findings::default(),
        claims: HashMap::new(),
    };
    let moves = pieces.iter().zip(&candidates).map(|(piece, candidates)| {
        candidates
            .iter()
            .filter_map(|candidate| plan.decide(piece, candidate).transpose())
            .collect()
    });
    let moves: Vec<Vec<_>> = moves.collect::<Result<_>>()?;
    Ok((pieces::each(pieces, |index, text| rewrite(text, &moves[index]))?, plan.findings))
}

struct Plan<'a> {
    mapping: &'a Mapping,
    known: Known,
    findings: Findings,
    /// The first image to take each new name and tag.
    claims: HashMap<String, Claim<'a>>,
}

struct Claim<'a> {
    image: Written<'a>,
    source: &'a Source,
    at: usize,
}

impl<'a> Plan<'a> {
    fn decide(&mut self, piece: &Piece<'a>, candidate: &'a Candidate) -> Result<Option<Move<'a>>> {
        let claim = Claim {
            image: Written::new(&candidate.text),
            source: piece.source,
            at: piece.range.start + candidate.span.start,
        };
        let verdict = self.known.judge(candidate);
        let fate = self.mapping.fate(claim.image);
        if let Part::Head { tail } = &candidate.part {
            // Its tail stands for the image in the findings.
            let (Verdict::Image, Fate::MovesTo(name)) = (verdict, fate) else { return Ok(None) };
            return Ok(Some(Move { candidate, name: split::divide(&name, tail).0.to_owned() }));
        }
        let reason = match verdict {
            Verdict::Unrelated => None,
            Verdict::Doubtful(Reason::Prefix) => {
                let prefix = candidate.text.trim_end_matches('/');
                match self.mapping.fate_of_prefix(prefix, candidate.evidence == Evidence::Prefix) {
                    // A port would be taken for a tag, and stay behind.
                    Fate::MovesTo(new) if candidate.in_value.len() == candidate.text.len() => {
                        self.findings.moved += 1;
                        let name = new + &candidate.text[prefix.len()..];
                        return Ok(Some(Move { candidate, name }));
                    }
                    fate => unless_settled(Reason::Prefix, &fate),
                }
            }
            Verdict::Doubtful(reason) => unless_settled(reason, &fate),
            Verdict::Image => {
                let destination = match &fate {
                    Fate::MovesTo(name) => Some(format!("{name}{}", claim.image.version)),
                    _ => None,
                };
                self.findings.images.insert(Image { source: candidate.text.clone(), destination });
                match fate {
                    Fate::MovesTo(name) => {
                        // Only a field means `latest` by a bare name. A kustomization does not.
                        if candidate.evidence == Evidence::Field || !claim.image.version.is_empty()
                        {
                            self.claim(&name, claim)?;
                        }
                        self.findings.moved += 1;
                        let name = match &candidate.part {
                            Part::Tail { tail } => split::divide(&name, tail).1.to_owned(),
                            _ => name,
                        };
                        return Ok(Some(Move { candidate, name }));
                    }
                    Fate::Kept => Some(Reason::Kept),
                    Fate::Unmatched => Some(Reason::NoRule).filter(|_| self.mapping.moves_any()),
                    Fate::Arrived => None,
                }
            }
        };
        self.findings.left_alone.extend(reason.map(|reason| LeftAlone {
            file: claim.source.name().to_owned(),
            line: claim.source.line(claim.at),
            text: candidate.text.clone(),
            reason,
        }));
        Ok(None)
    }

    /// Refuses a name and tag that another source has taken: one image would replace the other.
    fn claim(&mut self, name: &str, claim: Claim<'a>) -> Result<()> {
        let Some(tag) = claim.image.tag() else { return Ok(()) };
        let new = format!("{name}:{tag}");
        let Some(first) = self.claims.get(&new) else {
            self.claims.insert(new, claim);
            return Ok(());
        };
        if first.image.name != claim.image.name && origin(first.image) != origin(claim.image) {
            let [first, second] = [first, &claim]
                .map(|claim| format!("{} ({})", claim.image, claim.source.locate(claim.at)));
            reject!(
                "{first} and {second} would both become {new}";
                "tell them apart with {LAYOUT} host, or give one a place of its own with {MAP}"
            );
        }
        Ok(())
    }
}

/// Why something doubtful stays, unless the rules have no wish to move it anyway.
fn unless_settled(doubt: Reason, fate: &Fate) -> Option<Reason> {
    match fate {
        Fate::Arrived => None,
        Fate::Kept if doubt.needs_a_look() => Some(Reason::Kept),
        _ => Some(doubt),
    }
}

/// An image's name, with all of Kubernetes' roots spelled alike.
fn origin(image: Written<'_>) -> String {
    let name = image.full_name();
    kubernetes_root(&name)
        .map_or_else(|| name.clone(), |(_, path)| format!("registry.k8s.io/{path}"))
}

/// Makes the moves, and confirms by parsing again that they are all that changed.
fn rewrite(text: &str, moves: &[Move<'_>]) -> Found<Option<String>> {
    if moves.is_empty() {
        return Ok(None);
    }
    let splice = |range: &Range<usize>, step: &Move<'_>| (range.clone(), step.name.clone());
    let mut intent = NewValues::default();
    for step in moves {
        intent
            .0
            .entry(step.candidate.scalar)
            .or_default()
            .push(splice(&step.candidate.in_value, step));
    }
    let splices = moves.iter().map(|step| splice(&step.candidate.span, step)).collect();
    let edited = yaml::splice(text, splices).map_err(Problem::unconfirmed)?;
    let after =
        yaml::parse(&edited).map_err(|_| Problem::unconfirmed(moves[0].candidate.span.start))?;
    yaml::confirm(&yaml::parse(text)?, &after, &intent).map_err(Problem::unconfirmed)?;
    drop(after);
    Ok(Some(edited))
}

/// The edits to the value of each scalar, by the offset of that scalar.
#[derive(Default)]
struct NewValues(HashMap<usize, Vec<Splice>>);

impl Intent for NewValues {
    fn scalar(&self, old: &Node<'_>) -> Option<String> {
        yaml::splice(
            old.text()?,
            self.0.get(&old.span.start).filter(|_| !old.span.is_empty())?.clone(),
        )
        .ok()
    }
}
