//! Checks on a Jinja template's tokens, made before it is compiled.

use minijinja::machinery::{Token, tokenize};
use minijinja::{Error, ErrorKind};

// minijinja's compiler recurses for each term and each `elif`, and has no limit of its own.
const MAX_TERMS: usize = 1000;
const MAX_BRANCHES: usize = 200;

/// Refuses a template that would overflow the compiler's stack.
pub(super) fn check_depth(text: &str) -> Result<(), Error> {
    // `branches` counts the `elif`s of each open `if`.
    let (mut terms, mut branches) = (0, Vec::new());
    let mut starts_tag = false;
    for (token, span) in tokenize(text, false, Default::default()).map_while(Result::ok) {
        match token {
            Token::BlockStart | Token::VariableStart => terms = 0,
            Token::Ident("if") if starts_tag => branches.push(0),
            Token::Ident("elif") if starts_tag => {
                branches.last_mut().into_iter().for_each(|it| *it += 1)
            }
            Token::Ident("endif") if starts_tag => drop(branches.pop()),
            _ if is_data(&token) => {}
            _ => terms += 1,
        }
        starts_tag = matches!(token, Token::BlockStart);
        let limit = match () {
            () if terms > MAX_TERMS => format!("{MAX_TERMS} names and operators in one expression"),
            () if branches.iter().sum::<usize>() > MAX_BRANCHES => {
                format!("{MAX_BRANCHES} `elif`s")
            }
            () => continue,
        };
        let message = format!("line {} passes the limit of {limit}", span.start_line);
        return Err(Error::new(ErrorKind::InvalidOperation, message));
    }
    Ok(())
}

/// Whether a token can be part of a long, flat list or mapping.
fn is_data(token: &Token<'_>) -> bool {
    use Token::*;
    matches!(token, Str(_) | String(_) | Int(_) | Float(_) | Comma | Colon | BraceOpen | BraceClose)
}

pub(super) fn defines_macros(text: &str) -> bool {
    let tokens = tokenize(text, false, Default::default()).map_while(Result::ok);
    let tokens = Vec::from_iter(tokens.map(|(token, _)| token));
    tokens.windows(2).any(|pair| matches!(pair, [Token::BlockStart, Token::Ident("macro")]))
}
