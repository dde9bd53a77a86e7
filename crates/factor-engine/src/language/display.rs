//! [`Expr`] to formula text that parses back to the same expression.

use std::fmt::{self, Debug, Display, Formatter};

use super::{
    expr::{Expr, Kind},
    parser::{COMPARISON, NEGATE, POWER, PREFIX, UNITS, infix_power, is_plain_name},
};

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write(f, self, 0)
    }
}

impl Debug for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

fn binding_power(expr: &Expr) -> u8 {
    match expr.kind() {
        Kind::Number(number) if number.is_sign_negative() => PREFIX,
        Kind::Call(function, _) if function == NEGATE || function == "!" => PREFIX,
        Kind::Call(function, _) => infix_power(function).unwrap_or(u8::MAX),
        _ => u8::MAX,
    }
}

fn write(f: &mut Formatter<'_>, expr: &Expr, min_power: u8) -> fmt::Result {
    let power = binding_power(expr);
    if power < min_power {
        return write!(f, "({expr})");
    }
    match expr.kind() {
        Kind::Number(number) if !number.is_finite() => f.write_str("nan"),
        Kind::Number(number) if *number == 0.0 || (1e-5..1e15).contains(&number.abs()) => {
            write!(f, "{number}")
        }
        Kind::Number(number) => write!(f, "{number:e}"),
        Kind::Seconds(seconds) => {
            let (unit, size) =
                UNITS.iter().find(|(_, size)| seconds % size == 0).unwrap_or(&("s", 1));
            write!(f, "{}{unit}", seconds / size)
        }
        Kind::Weeks(weeks) => write!(f, "{weeks}w"),
        Kind::Name(name) if is_plain_name(name) => f.write_str(name),
        Kind::Name(name) => {
            let quote = ['`', '"'].into_iter().find(|&quote| !name.contains(quote)).unwrap_or('\'');
            write!(f, "{quote}{name}{quote}")
        }
        Kind::TooLarge => f.write_str("..."),
        Kind::Call(function, arguments) => match arguments.as_slice() {
            [operand] if power == PREFIX => {
                f.write_str(&function[..1])?;
                write(f, &operand.value, PREFIX)
            }
            [left, right] if power != u8::MAX => {
                write(f, &left.value, power + u8::from(power == POWER || power == COMPARISON))?;
                write!(f, " {function} ")?;
                write(f, &right.value, if power == POWER { PREFIX } else { power + 1 })
            }
            _ => {
                write!(f, "{function}(")?;
                for (index, argument) in arguments.iter().enumerate() {
                    f.write_str(if index > 0 { ", " } else { "" })?;
                    if let Some(name) = &argument.name {
                        write!(f, "{name}=")?;
                    }
                    write(f, &argument.value, 0)?;
                }
                f.write_str(")")
            }
        },
    }
}
