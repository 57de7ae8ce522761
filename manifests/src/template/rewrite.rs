//! Rewrites what Jinja2 has and minijinja lacks into calls of filters. Line numbers do not change.

use itertools::Itertools;
use minijinja::machinery::{Token, tokenize};

use crate::yaml::{self, Splice};

/// The filter that each assigned value passes through.
pub(super) const ASSIGNED: &str = "__assigned";
/// The function that counts the arguments of each macro call against the limit of steps.
pub(super) const PASSED: &str = "__passed";
/// The name of the filter that implements Python's `%` on a string.
pub(super) const PERCENT: &str = "__percent";

/// A token, and where it starts and ends.
type Spanned<'t> = (Token<'t>, usize, usize);

pub(super) fn rewrite(text: &str) -> String {
    // Jinja2 writes every line break of a template as `\n`.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // Stop at a syntax error, which the compiler will report.
    let tokens = tokenize(&text, false, Default::default()).map_while(Result::ok);
    let tokens: Vec<_> = tokens
        .map(|(token, span)| (token, span.start_offset as usize, span.end_offset as usize))
        .collect();
    let tags =
        tokens.split_inclusive(|(token, ..)| matches!(token, Token::BlockEnd | Token::VariableEnd));
    let splices = tags.flat_map(|tag| {
        formats(tag).into_iter().chain(assignment(tag).into_iter().flatten()).chain(definition(tag))
    });
    yaml::splice(&text, splices.collect()).unwrap_or_else(|_| text.clone())
}

/// `{% set a = b %}` becomes `{% set a = (b)|ASSIGNED %}`.
fn assignment(tag: &[Spanned<'_>]) -> Option<[Splice; 2]> {
    let start = tag.iter().position(|(token, ..)| matches!(token, Token::BlockStart))?;
    let [_, (Token::Ident("set"), ..), rest @ ..] = &tag[start..] else { return None };
    let targets = rest
        .iter()
        .position(|(token, ..)| !matches!(token, Token::Ident(_) | Token::Dot | Token::Comma))?;
    let &[(Token::Assign, _, start), .., (_, _, end), (Token::BlockEnd, ..)] = &rest[targets..]
    else {
        return None;
    };
    Some([(start..start, "(".into()), (end..end, format!(")|{ASSIGNED}"))])
}

/// `{% macro m(a, b=1) %}` gains `{% do PASSED([a, b]) %}`.
fn definition(tag: &[Spanned<'_>]) -> Option<Splice> {
    let start = tag.iter().position(|(token, ..)| matches!(token, Token::BlockStart))?;
    let &[_, (Token::Ident("macro"), ..), ref signature @ .., (_, _, end), (Token::BlockEnd, ..)] =
        &tag[start..]
    else {
        return None;
    };
    let mut names = signature.windows(2).filter_map(|pair| match (&pair[0].0, &pair[1].0) {
        (Token::ParenOpen | Token::Comma, Token::Ident(name)) => Some(*name),
        _ => None,
    });
    Some((end..end, format!(" %}}{{% do {PASSED}([{}])", names.join(", "))))
}

/// `'a' % b` becomes `'a' |PERCENT(b)`.
fn formats(tag: &[Spanned<'_>]) -> Vec<Splice> {
    let format = |index: usize| {
        let &[(Token::Str(_) | Token::String(_), ..), (Token::Mod, start, end), ref rest @ ..] =
            &tag[index..]
        else {
            return None;
        };
        let last = operand_end(rest)?;
        Some([(start..end, format!("|{PERCENT}(")), (last..last, ")".into())])
    };
    (0..tag.len()).filter_map(format).flatten().collect()
}

/// Where the first value of `tokens` ends, with its attributes, indices, calls and filters.
fn operand_end(tokens: &[Spanned<'_>]) -> Option<usize> {
    let mut depth = 0;
    tokens.windows(2).find_map(|pair| {
        let ((token, _, end), (next, ..)) = (&pair[0], &pair[1]);
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose => depth -= 1,
            _ => {}
        }
        let goes_on = matches!(token, Token::Dot | Token::Pipe | Token::Minus)
            || matches!(next, Token::Dot | Token::Pipe | Token::ParenOpen | Token::BracketOpen);
        (depth <= 0 && !goes_on).then_some(*end)
    })
}
