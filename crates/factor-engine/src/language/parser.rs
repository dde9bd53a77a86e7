//! Formula text to [`Expr`], by precedence climbing.

use std::sync::Arc;

use super::{
    MAX_DEPTH, MAX_FORMULA_BYTES,
    expr::{Argument, Expr, Kind, Place},
};
use crate::Result;

pub(super) const CONDITIONAL: u8 = 1;
pub(super) const COMPARISON: u8 = 5;
pub(super) const PREFIX: u8 = 8;
pub(super) const POWER: u8 = 9;
/// The word `not` takes in a whole comparison, as in Python.
const WORD_NOT: u8 = 4;

/// Each infix operator's spelling, its usual spelling and how tightly it binds; longest first.
const INFIX: [(&str, &str, u8); 18] = [
    ("and", "&&", 3),
    ("or", "||", 2),
    ("||", "||", 2),
    ("&&", "&&", 3),
    ("<=", "<=", COMPARISON),
    (">=", ">=", COMPARISON),
    ("==", "==", COMPARISON),
    ("!=", "!=", COMPARISON),
    ("**", "^", POWER),
    ("|", "||", 2),
    ("&", "&&", 3),
    ("<", "<", COMPARISON),
    (">", ">", COMPARISON),
    ("+", "+", 6),
    ("-", "-", 6),
    ("*", "*", 7),
    ("/", "/", 7),
    ("^", "^", POWER),
];

pub(super) const WEEK: u64 = 604_800;
pub(super) const UNITS: [(&str, u64); 5] =
    [("d", 86_400), ("h", 3600), ("m", 60), ("min", 60), ("s", 1)];

/// The name of unary minus, which no formula can spell as a call.
pub(super) const NEGATE: &str = "-x";

pub(super) fn infix_power(symbol: &str) -> Option<u8> {
    INFIX.iter().find(|(_, usual, _)| *usual == symbol).map(|&(_, _, power)| power)
}

pub(super) fn is_operator(function: &str) -> bool {
    !function.starts_with(is_name_start)
}

fn is_name_start(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

fn is_name_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Whether a name can be written without quotes.
pub(super) fn is_plain_name(name: &str) -> bool {
    name.starts_with(is_name_start)
        && name.chars().all(is_name_part)
        && !["and", "or", "not", "true", "false", "nan"].contains(&name)
}

/// Parses the syntax alone; names and arguments are checked when the expression is lowered.
pub(crate) fn parse(formula: &str) -> Result<Expr> {
    let mut parser = Parser { formula: formula.into(), text: formula, offset: 0, depth: 0 };
    if formula.len() > MAX_FORMULA_BYTES {
        let bytes = formula.len();
        return parser
            .fail(format!("the formula has {bytes} bytes; the limit is {MAX_FORMULA_BYTES}"));
    }
    let expr = parser.expression(0)?;
    match parser.rest().chars().next() {
        None => Ok(expr),
        Some(')') => parser.fail("this `)` closes nothing"),
        Some('=') => parser.fail("to compare, write `==`"),
        Some(_) => parser.fail("expected an operator"),
    }
}

struct Parser<'a> {
    formula: Arc<str>,
    text: &'a str,
    offset: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    /// Skips spaces and gives the text that is left.
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.offset..].trim_start();
        self.offset = self.text.len() - rest.len();
        rest
    }

    fn place(&mut self) -> Place {
        self.rest();
        Place { formula: self.formula.clone(), offset: self.offset }
    }

    fn fail<T>(&mut self, problem: impl Into<String>) -> Result<T> {
        Err(self.place().error(problem))
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest();
        &rest[..rest.find(|c| !is_name_part(c)).unwrap_or(rest.len())]
    }

    fn sees(&mut self, token: &str) -> bool {
        if token.starts_with(is_name_start) {
            self.word().eq_ignore_ascii_case(token)
        } else {
            self.rest().starts_with(token)
        }
    }

    fn eat(&mut self, token: &str) -> bool {
        let seen = self.sees(token);
        self.offset += if seen { token.len() } else { 0 };
        seen
    }

    fn expression(&mut self, min_power: u8) -> Result<Expr> {
        // An operand in parentheses takes two levels here for one in the tree.
        if self.depth > 2 * MAX_DEPTH {
            return self.fail(too_large());
        }
        self.depth += 1;
        let mut left = self.operand()?;
        let mut compared = false;
        while let Some(&(spelling, symbol, power)) =
            INFIX.iter().find(|(spelling, ..)| self.sees(spelling)).filter(|op| op.2 >= min_power)
        {
            if power == COMPARISON && std::mem::replace(&mut compared, true) {
                return self.fail("comparisons do not chain; write `a < b && b < c`");
            }
            let place = self.place();
            self.offset += spelling.len();
            let right = self.expression(if power == POWER { PREFIX } else { power + 1 })?;
            left = Expr::positional(symbol, [left, right], Some(place));
        }
        if min_power <= CONDITIONAL && self.sees("?") {
            left = self.conditional(left)?;
        }
        self.depth -= 1;
        Ok(left)
    }

    fn conditional(&mut self, condition: Expr) -> Result<Expr> {
        let place = self.place();
        self.offset += 1;
        let then = self.expression(CONDITIONAL)?;
        if !self.eat(":") {
            return self.fail("expected the `:` of `condition ? a : b`");
        }
        Ok(Expr::positional("where", [condition, then, self.expression(CONDITIONAL)?], Some(place)))
    }

    fn operand(&mut self) -> Result<Expr> {
        let place = self.place();
        for (token, function, power) in
            [("-", NEGATE, PREFIX), ("!", "!", PREFIX), ("~", "!", PREFIX), ("not", "!", WORD_NOT)]
        {
            if self.eat(token) {
                let operand = self.expression(power)?;
                return Ok(match operand.kind() {
                    Kind::Number(n) if token == "-" => Expr::new(Kind::Number(-n), Some(place)),
                    _ => Expr::positional(function, [operand], Some(place)),
                });
            }
        }
        if self.eat("+") {
            return self.expression(PREFIX);
        }
        if self.eat("(") {
            let inner = self.expression(0)?;
            return if self.eat(")") { Ok(inner) } else { self.fail("expected `)`") };
        }
        let kind = match self.rest().chars().next() {
            Some(quote @ ('`' | '"' | '\'')) => self.quoted(quote)?,
            Some('0'..='9' | '.') => self.number()?,
            Some(c) if is_name_start(c) => self.name_or_call()?,
            Some(c) => return self.fail(format!("expected a value, not `{}`", c.escape_debug())),
            None => return self.fail("the formula ends where a value is expected"),
        };
        Ok(Expr::new(kind, Some(place)))
    }

    fn quoted(&mut self, quote: char) -> Result<Kind> {
        let Some((name, _)) = self.rest()[1..].split_once(quote) else {
            return self.fail("this quote is not closed");
        };
        self.offset += name.len() + 2;
        Ok(Kind::Name(name.to_lowercase()))
    }

    fn number(&mut self) -> Result<Kind> {
        let rest = self.rest();
        let mut previous = ' ';
        let end = rest.find(|c: char| {
            let exponent_sign = matches!((previous, c), ('e' | 'E', '+' | '-'));
            previous = c;
            !(is_name_part(c) || c == '.' || exponent_sign)
        });
        let token = &rest[..end.unwrap_or(rest.len())];
        let duration = UNITS.iter().find_map(|(unit, seconds)| {
            token.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(*seconds)
        });
        let weeks = token.strip_suffix('w').and_then(|count| count.parse::<u64>().ok());
        let kind = match (token.parse::<f64>(), duration, weeks) {
            (Ok(number), ..) if number.is_finite() => Kind::Number(number),
            (_, Some(seconds), _) => Kind::Seconds(seconds),
            (.., Some(weeks)) if weeks <= u64::MAX / WEEK => Kind::Weeks(weeks),
            _ => {
                return self.fail(format!("`{token}` is neither a number nor a duration like 15m"));
            }
        };
        self.offset += token.len();
        Ok(kind)
    }

    fn name_or_call(&mut self) -> Result<Kind> {
        let word = self.word();
        self.offset += word.len();
        let name = word.to_lowercase();
        if !self.eat("(") {
            return Ok(match name.as_str() {
                "true" => Kind::Number(1.0),
                "false" => Kind::Number(0.0),
                "nan" => Kind::Number(f64::NAN),
                _ => Kind::Name(name),
            });
        }
        let mut arguments = Vec::new();
        while !self.eat(")") {
            arguments.push(Argument { name: self.argument_name(), value: self.expression(0)? });
            if !self.eat(",") && !self.sees(")") {
                return self.fail("expected `,` or `)`");
            }
        }
        Ok(Kind::Call(name, arguments))
    }

    fn argument_name(&mut self) -> Option<String> {
        let (word, start) = (self.word(), self.offset);
        self.offset += word.len();
        if word.starts_with(is_name_start) && !self.sees("==") && self.eat("=") {
            return Some(word.to_lowercase());
        }
        self.offset = start;
        None
    }
}

pub(super) fn too_large() -> String {
    format!(
        "the expression is too large: the limits are {MAX_DEPTH} levels of nesting and \
         {MAX_FORMULA_BYTES} terms; define its parts by name"
    )
}
