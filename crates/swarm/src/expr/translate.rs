//! From the user's Jinja to the Jinja that is evaluated.
//!
//! Jinja lets a missing field slip through as `undefined`, and does not say what an expression
//! reads. So the syntax tree is written out again: each name and constant becomes a numbered
//! slot, and each `a.b` becomes a filter that either names the missing field or, before `default`
//! and `is defined`, lets it be missing.

use minijinja::Value;
use minijinja::machinery::ast::{BinOpKind, CallArg, CompareOpKind, Expr, UnaryOpKind};
use minijinja::machinery::{Token, tokenize};
use skep_protocol::number;

use super::eval::{self, FILTERS};
use super::{Name, Read};
use crate::unknown;

const MAX_SOURCE_BYTES: usize = 8 << 10;
const MAX_NESTING: usize = 48;

/// One checked `${{ … }}`.
#[derive(Debug, Clone)]
pub(super) struct Expression {
    pub(super) source: String,
    /// Jinja in which `slot[n]` stands for `slots[n]`.
    pub(super) code: String,
    pub(super) slots: Vec<Operand>,
}

#[derive(Debug, Clone)]
pub(super) enum Operand {
    Constant(Value),
    Read(Read),
}

impl Expression {
    pub(super) fn parse(source: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err("an expression may be at most 8 KiB long".into());
        }
        check_nesting(source)?;
        let tree = minijinja::machinery::parse_expr(source).map_err(|why| {
            format!("cannot read `{source}`: {}", why.detail().unwrap_or("syntax error"))
        })?;
        let mut translator = Translator::default();
        let code = translator.strict(&tree)?;
        Ok(Self { source: source.to_owned(), code, slots: translator.slots })
    }

    /// A decimal in it that is longer than a double, and which the parser has therefore rounded.
    pub(super) fn long_decimal(&self) -> Option<&str> {
        let tokens = tokenize(&self.source, true, Default::default()).map_while(Result::ok);
        let floats = tokens.filter(|(token, _)| matches!(token, Token::Float(_)));
        let places = floats.map(|(_, span)| span.start_offset as usize..span.end_offset as usize);
        places.filter_map(|place| self.source.get(place)).find(|written| number::is_long(written))
    }

    pub(super) fn reads(&self) -> impl Iterator<Item = &Read> {
        self.slots.iter().filter_map(|slot| match slot {
            Operand::Read(read) => Some(read),
            Operand::Constant(_) => None,
        })
    }
}

fn too_deep() -> String {
    format!("an expression may nest or chain at most {MAX_NESTING} operations")
}

/// The parser recurses for each bracket and each sign, further than a thread's stack allows.
fn check_nesting(source: &str) -> Result<(), String> {
    // The depth outside each open bracket, and the signs since the last operand.
    let (mut outside, mut depth, mut signs) = (Vec::new(), 0, 0);
    for (token, _) in tokenize(source, true, Default::default()).map_while(Result::ok) {
        (depth, signs) = match token {
            Token::Minus | Token::Ident("not") => (depth, signs + 1),
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                outside.push(depth);
                (depth + signs + 1, 0)
            }
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                (outside.pop().unwrap_or(0), 0)
            }
            _ => (depth, 0),
        };
        if depth + signs > MAX_NESTING {
            return Err(too_deep());
        }
    }
    Ok(())
}

#[derive(Default)]
struct Translator {
    slots: Vec<Operand>,
    depth: usize,
}

type Translation = Result<String, String>;

impl Translator {
    fn slot(&mut self, slot: Operand) -> String {
        self.slots.push(slot);
        format!("slot[{}]", self.slots.len() - 1)
    }

    fn constant(&mut self, value: impl Into<Value>) -> String {
        self.slot(Operand::Constant(value.into()))
    }

    fn strict(&mut self, expr: &Expr<'_>) -> Translation {
        self.translate(expr, false)
    }

    /// With `optional`, a path that is missing at any depth comes to `undefined`.
    fn translate(&mut self, expr: &Expr<'_>, optional: bool) -> Translation {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(too_deep());
        }
        let code = match expr {
            Expr::Var(var) => self.read(var.id, None, None, optional)?,
            Expr::Const(constant) => self.constant(constant.value.clone()),
            Expr::GetAttr(get) => self.field(&get.expr, Ok(get.name.into()), optional)?,
            Expr::GetItem(get) => match &get.subscript_expr {
                Expr::Const(key) => self.field(&get.expr, Ok(key.value.clone()), optional)?,
                computed => self.field(&get.expr, Err(computed), optional)?,
            },
            Expr::Slice(slice) => {
                let mut bound =
                    |b: &Option<Expr<'_>>| b.as_ref().map(|b| self.strict(b)).transpose();
                let bounds = [bound(&slice.start)?, bound(&slice.stop)?, bound(&slice.step)?];
                let bounds = bounds.map(Option::unwrap_or_default).join(":");
                format!("{}[{}]", self.strict(&slice.expr)?, bounds)
            }
            Expr::UnaryOp(unary) => match unary.op {
                UnaryOpKind::Not => format!("(not {})", self.strict(&unary.expr)?),
                UnaryOpKind::Neg => format!("(-{})", self.strict(&unary.expr)?),
            },
            Expr::BinOp(binary) => {
                let (left, right) = (self.strict(&binary.left)?, self.strict(&binary.right)?);
                match operator(&binary.op) {
                    "~" => format!("(({left}|string) ~ ({right}|string))"),
                    test @ ("==" | "!=" | "<" | "<=" | ">" | ">=" | "in") => {
                        format!("({left}|_compare('{test}', {right}))")
                    }
                    sign @ ("+" | "*") if !is_text(expr) => {
                        format!("(({left}|_operand('{sign}')) {sign} ({right}|_operand('{sign}')))")
                    }
                    other => format!("({left} {other} {right})"),
                }
            }
            Expr::Compare(chain) => {
                let mut code = format!("({}|_compare(", self.strict(&chain.expr)?);
                for link in &chain.ops {
                    code += &format!("'{}', {}, ", comparison(&link.op), self.strict(&link.expr)?);
                }
                code + "))"
            }
            Expr::IfExpr(choice) => {
                let (yes, test) =
                    (self.strict(&choice.true_expr)?, self.strict(&choice.test_expr)?);
                let no = choice.false_expr.as_ref().map(|no| self.strict(no)).transpose()?;
                format!("({yes} if {test} else {})", no.as_deref().unwrap_or("none"))
            }
            Expr::Filter(filter) => {
                if !FILTERS.contains(&filter.name) {
                    return Err(unknown("filter", filter.name, FILTERS));
                }
                let input = filter.expr.as_ref().ok_or("a filter needs a value before it")?;
                let input = self.translate(input, matches!(filter.name, "default" | "d"))?;
                let check = if optional { "" } else { "|_present" };
                format!("({input}|{}({}){check})", filter.name, self.arguments(&filter.args)?)
            }
            Expr::Test(test) => {
                if !eval::is_test(test.name) {
                    return Err(format!("unknown test `{}`", test.name));
                }
                let input =
                    self.translate(&test.expr, matches!(test.name, "defined" | "undefined"))?;
                format!("({input} is {}({}))", test.name, self.arguments(&test.args)?)
            }
            Expr::Call(call) => match &call.expr {
                Expr::Var(function) if matches!(function.id, "range" | "dict") => {
                    format!("{}({})", function.id, self.arguments(&call.args)?)
                }
                _ => {
                    return Err("only `range` and `dict` can be called; for the rest use a \
                                filter, as in `name | upper` or `list | length`"
                        .into());
                }
            },
            Expr::List(list) => format!("[{}]", self.sequence(&list.items)?.join(", ")),
            Expr::Tuple(tuple) => format!("[{}]", self.sequence(&tuple.items)?.join(", ")),
            Expr::Map(map) => {
                let pairs = self.sequence(&map.keys)?.into_iter().zip(self.sequence(&map.values)?);
                let pairs: Vec<_> = pairs.map(|(key, value)| format!("{key}: {value}")).collect();
                format!("({{{}}})", pairs.join(", "))
            }
        };
        self.depth -= 1;
        Ok(code)
    }

    fn read(
        &mut self,
        root: &str,
        member: Option<&str>,
        field: Option<&str>,
        optional: bool,
    ) -> Translation {
        if root == "null" {
            return Ok("none".into());
        }
        let name = Name::new(root, member)?;
        let label = name.to_string();
        let slot =
            self.slot(Operand::Read(Read { name, field: field.map(str::to_owned), optional }));
        Ok(if optional { slot } else { format!("({slot}|_present({}))", self.constant(label)) })
    }

    /// `parent[key]`, where the key is a constant or else an expression.
    fn field(
        &mut self,
        parent: &Expr<'_>,
        key: Result<Value, &Expr<'_>>,
        optional: bool,
    ) -> Translation {
        let written = key.as_ref().ok().and_then(Value::as_str);
        let container = match parent {
            Expr::Var(root) if Name::takes_member(root.id) => {
                return self.read(root.id, written, None, optional);
            }
            Expr::Var(root) => self.read(root.id, None, written, optional)?,
            _ => self.translate(parent, optional)?,
        };
        let key = match key {
            Ok(constant) => self.constant(constant),
            Err(computed) => self.strict(computed)?,
        };
        Ok(if optional {
            format!("({container}|_maybe({key}))")
        } else {
            format!("({container}|_field({key}, {}))", self.constant(label(parent)))
        })
    }

    fn sequence(&mut self, items: &[Expr<'_>]) -> Result<Vec<String>, String> {
        items.iter().map(|item| self.strict(item)).collect()
    }

    fn arguments(&mut self, arguments: &[CallArg<'_>]) -> Translation {
        let codes = arguments.iter().map(|argument| match argument {
            CallArg::Pos(value) => self.strict(value),
            CallArg::Kwarg(name, value) => Ok(format!("{name}={}", self.strict(value)?)),
            CallArg::PosSplat(values) => Ok(format!("*{}", self.strict(values)?)),
            CallArg::KwargSplat(values) => Ok(format!("**{}", self.strict(values)?)),
        });
        Ok(codes.collect::<Result<Vec<_>, _>>()?.join(", "))
    }
}

/// A path as an error message spells it.
fn label(expr: &Expr<'_>) -> String {
    match expr {
        Expr::Var(var) => var.id.to_owned(),
        Expr::Const(constant) => format!("{:?}", constant.value),
        Expr::GetAttr(get) => format!("{}.{}", label(&get.expr), get.name),
        Expr::GetItem(get) => format!("{}[{}]", label(&get.expr), label(&get.subscript_expr)),
        _ => "(…)".to_owned(),
    }
}

/// Whether it is a string in quotes, or a sum that has one.
fn is_text(expr: &Expr<'_>) -> bool {
    match expr {
        Expr::Const(constant) => constant.value.as_str().is_some(),
        Expr::BinOp(sum) if matches!(sum.op, BinOpKind::Add) => {
            is_text(&sum.left) || is_text(&sum.right)
        }
        _ => false,
    }
}

fn operator(kind: &BinOpKind) -> &'static str {
    match kind {
        BinOpKind::Eq => "==",
        BinOpKind::Ne => "!=",
        BinOpKind::Lt => "<",
        BinOpKind::Lte => "<=",
        BinOpKind::Gt => ">",
        BinOpKind::Gte => ">=",
        BinOpKind::ScAnd => "and",
        BinOpKind::ScOr => "or",
        BinOpKind::Add => "+",
        BinOpKind::Sub => "-",
        BinOpKind::Mul => "*",
        BinOpKind::Div => "/",
        BinOpKind::FloorDiv => "//",
        BinOpKind::Rem => "%",
        BinOpKind::Pow => "**",
        BinOpKind::Concat => "~",
        BinOpKind::In => "in",
    }
}

fn comparison(kind: &CompareOpKind) -> &'static str {
    match kind {
        CompareOpKind::Eq => "==",
        CompareOpKind::Ne => "!=",
        CompareOpKind::Lt => "<",
        CompareOpKind::Lte => "<=",
        CompareOpKind::Gt => ">",
        CompareOpKind::Gte => ">=",
        CompareOpKind::In => "in",
        CompareOpKind::NotIn => "not in",
    }
}
