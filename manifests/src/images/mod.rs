//! Finds the image references in a run's manifests, and moves them to another registry.
//!
//! `walk` collects candidates, `candidate` judges each, and `mapping` gives an image its new name.

mod artifacts;
mod candidate;
mod fields;
mod findings;
mod label;
mod mapping;
mod name;
mod overrides;
mod purpose;
mod split;
mod walk;
mod words;
mod zone;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::Result;
use kbake_common::reject;

use self::candidate::{Candidate, Evidence, KnownImages, Part, Verdict};
pub use self::findings::{Findings, FoundImage, Incomplete, LeftAlone, Reason, Severity};
use self::mapping::Decision;
pub use self::mapping::{Layout, Mapping, Rules};
pub(crate) use self::name::RawReference;
use self::name::kubernetes_root;
use crate::pieces::{self, Piece};
use crate::problem::{Problem, TextResult};
use crate::setting_names::{LAYOUT, MAP};
use crate::text_file::TextFile;
use crate::yaml::{self, IntendedChange, Node, Splice};

/// A reference, and the name that replaces its own.
struct Move<'s> {
    candidate: &'s Candidate,
    name: String,
}

/// Returns the new text of each piece in which an image moves, and what was found.
pub(crate) fn relocate(
    pieces: &[Piece<'_>],
    mapping: &Mapping,
) -> Result<(Vec<Option<String>>, Findings)> {
    // An image field in any piece makes its registry known, so all are read before any is edited.
    let mut candidates = pieces::each(pieces, |_, text| walk::candidates(text))?;
    artifacts::link(&mut candidates, mapping);
    let mut planner = Planner {
        mapping,
        known: KnownImages::new(mapping, candidates.iter().flatten()),
        findings: Findings::default(),
        taken_names: HashMap::new(),
    };
    let mut moves = Vec::new();
    for (piece, candidates) in pieces.iter().zip(&candidates) {
        let mut moves_in_piece = Vec::new();
        for candidate in candidates {
            let at = piece.range.start + candidate.span.start;
            let name = planner.plan(Occurrence { candidate, file: piece.source, at })?;
            moves_in_piece.extend(name.map(|name| Move { candidate, name }));
        }
        // A name that an anchor shares between several tags is listed for each, and edited once.
        moves_in_piece.dedup_by_key(|step| step.candidate.span.start);
        moves.push(moves_in_piece);
    }
    let edited = pieces::each(pieces, |index, text| rewrite(text, &moves[index]))?;
    Ok((edited, planner.finish()))
}

/// The bytes of `text` that spell the names of images, without their tags and digests.
pub(crate) fn name_spans(text: &str) -> Vec<Range<usize>> {
    let is_likely_image =
        |found: &Candidate| found.evidence <= Evidence::Pulled || found.text.contains('/');
    let found = walk::candidates(text).unwrap_or_default();
    found.into_iter().filter(is_likely_image).map(|found| found.span).collect()
}

/// A candidate, and where in which file it stands.
#[derive(Clone, Copy)]
struct Occurrence<'a> {
    candidate: &'a Candidate,
    file: &'a TextFile,
    at: usize,
}

impl<'a> Occurrence<'a> {
    fn image(self) -> RawReference<'a> {
        RawReference::new(&self.candidate.text)
    }
}

/// Decides on each candidate in turn, and collects the findings.
struct Planner<'a> {
    mapping: &'a Mapping,
    known: KnownImages,
    findings: Findings,
    /// The first reference to get each new `name:tag`.
    taken_names: HashMap<String, Occurrence<'a>>,
}

impl<'a> Planner<'a> {
    /// Returns the text that replaces the candidate's span, if it moves.
    fn plan(&mut self, found: Occurrence<'a>) -> Result<Option<String>> {
        let verdict = self.known.judge(found.candidate);
        let decision = self.mapping.decide(found.image());
        match (&found.candidate.part, verdict, decision) {
            // The tail of a split name stands for the whole image in the findings.
            (Part::Head(tail), Verdict::Image, Decision::MoveTo(name)) => {
                Ok(Some(split::divide(&name, tail).0.to_owned()))
            }
            (Part::Head(_), ..) | (_, Verdict::Unrelated, _) => Ok(None),
            // The image that is pulled is the entry's `newName`, which is a candidate of its own.
            (_, Verdict::Image, decision)
                if found.candidate.evidence == (Evidence::Selector { has_new_name: true }) =>
            {
                Ok(if let Decision::MoveTo(name) = decision { Some(name) } else { None })
            }
            (_, Verdict::Image, decision) => self.plan_image(found, decision),
            (_, Verdict::Stays(severity, Reason::Prefix), _) => {
                Ok(self.plan_prefix(found, severity))
            }
            (_, Verdict::Stays(severity, reason), decision) => {
                self.leave_alone(found, severity, reason, &decision);
                Ok(None)
            }
        }
    }

    fn plan_image(&mut self, found: Occurrence<'a>, decision: Decision) -> Result<Option<String>> {
        let (candidate, image) = (found.candidate, found.image());
        let new_name = match &decision {
            Decision::MoveTo(name) => Some(name.clone()),
            _ => None,
        };
        let already_moved = decision == Decision::AlreadyMoved;
        let has_version = candidate.defaults_to_latest || !image.version.is_empty();
        let destination = new_name.as_ref().map(|name| format!("{name}{}", image.version));
        let (source, is_artifact) = (candidate.text.clone(), candidate.artifact.is_some());
        let listed = FoundImage { source, destination, already_moved, is_artifact };
        if has_version && listed.references().is_some() {
            self.findings.images.insert(listed);
        } else if already_moved || self.should_move(&decision) {
            self.add_incomplete(
                found,
                new_name.clone().unwrap_or_else(|| image.full_name()),
                false,
            );
        }

        let Some(name) = new_name else {
            if self.mapping.moves_any() || decision == Decision::Keep {
                let reason = if decision == Decision::Keep { Reason::Kept } else { Reason::NoRule };
                self.leave_alone(found, Severity::Note, reason, &decision);
            }
            return Ok(None);
        };
        if has_version || candidate.evidence == Evidence::Field {
            self.take_name(&name, found)?;
        }
        self.findings.moved += 1;
        Ok(Some(match &candidate.part {
            Part::Tail(tail) => split::divide(&name, tail).1.to_owned(),
            _ => name,
        }))
    }

    fn plan_prefix(&mut self, found: Occurrence<'a>, severity: Severity) -> Option<String> {
        let Candidate { text, evidence, in_value, .. } = found.candidate;
        let prefix = text.trim_end_matches('/');
        // If the span stops before a port, which looks like a tag, a move would leave the port behind.
        if in_value.len() == text.len()
            && let Some(new) = self.mapping.move_prefix(prefix, *evidence == Evidence::PrefixField)
        {
            self.findings.moved += 1;
            self.add_incomplete(found, new.clone(), true);
            return Some(new + &text[prefix.len()..]);
        }
        let decision = self.mapping.decide(RawReference::new(&format!("{prefix}/x")));
        if decision == Decision::AlreadyMoved && severity == Severity::Error {
            self.add_incomplete(found, prefix.to_owned(), true);
        }
        self.leave_alone(found, severity, Reason::Prefix, &decision);
        None
    }

    /// Whether the rules ask for an image to move. With no rules, the caller wants all images listed.
    fn should_move(&self, decision: &Decision) -> bool {
        match decision {
            Decision::MoveTo(_) => true,
            Decision::NoRule => !self.mapping.moves_any(),
            Decision::Keep | Decision::AlreadyMoved => false,
        }
    }

    /// Reports a reference that stays. It matters less if the rules would not move it anyway.
    fn leave_alone(
        &mut self,
        found: Occurrence<'_>,
        severity: Severity,
        reason: Reason,
        decision: &Decision,
    ) {
        let (severity, reason) = match decision {
            Decision::AlreadyMoved => return,
            Decision::Keep if severity != Severity::Note => (Severity::Note, Reason::Kept),
            _ if self.should_move(decision) => (severity, reason),
            _ => (severity.max(Severity::Warning), reason),
        };
        let (file, line) = (found.file.name().to_owned(), found.file.line(found.at));
        let text = found.candidate.text.clone();
        self.findings.left_alone.push(LeftAlone { file, line, text, reason, severity });
    }

    fn add_incomplete(&mut self, found: Occurrence<'_>, new_name: String, is_prefix: bool) {
        let (file, line) = (found.file.name().to_owned(), found.file.line(found.at));
        let text = found.candidate.text.clone();
        self.findings.incomplete.push(Incomplete { file, line, text, new_name, is_prefix });
    }

    /// Refuses a new name and tag that another image has taken, since one would replace the other.
    fn take_name(&mut self, name: &str, found: Occurrence<'a>) -> Result<()> {
        let Some(tag) = found.image().tag() else { return Ok(()) };
        let new = format!("{name}:{tag}");
        let first = *self.taken_names.entry(new.clone()).or_insert(found);
        if first.image().name != found.image().name
            && origin(first.image()) != origin(found.image())
        {
            let [first, second] = [first, found]
                .map(|each| format!("{} ({})", each.candidate.text, each.file.locate(each.at)));
            reject!(
                "{first} and {second} would both become {new}";
                "tell them apart with {LAYOUT} host, or give one a place of its own with {MAP}"
            );
        }
        Ok(())
    }

    /// Returns the findings. A name with no tag is complete if another reference gives it one.
    fn finish(self) -> Findings {
        let mut findings = self.findings;
        let new_name = |image: &FoundImage| RawReference::new(image.after_edit()).full_name();
        let listed: HashSet<_> = findings.images.iter().map(new_name).collect();
        findings.incomplete.retain(|entry| entry.is_prefix || !listed.contains(&entry.new_name));
        findings
    }
}

/// An image's full name, in which all of Kubernetes' past registries are spelled `registry.k8s.io`.
fn origin(image: RawReference<'_>) -> String {
    let name = image.full_name();
    kubernetes_root(&name)
        .map_or_else(|| name.clone(), |(_, path)| format!("registry.k8s.io/{path}"))
}

/// Makes the moves, and confirms by parsing again that they are all that changed.
fn rewrite(text: &str, moves: &[Move<'_>]) -> TextResult<Option<String>> {
    if moves.is_empty() {
        return Ok(None);
    }
    let mut intent = NewValues::default();
    let mut splices = Vec::new();
    for Move { candidate, name } in moves {
        let edits = intent.0.entry(candidate.scalar).or_default();
        edits.push((candidate.in_value.clone(), name.clone()));
        splices.push((candidate.span.clone(), name.clone()));
    }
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

impl IntendedChange for NewValues {
    fn scalar(&self, old: &Node<'_>) -> Option<String> {
        // An absent value has no bytes, and can share its offset with the next scalar.
        let edits = self.0.get(&old.span.start).filter(|_| !old.span.is_empty())?;
        yaml::splice(old.text()?, edits.clone()).ok()
    }
}
