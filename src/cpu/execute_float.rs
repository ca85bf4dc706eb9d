//! The floating-point operations: NaN boxing, rounding modes and `mstatus.FS` around the arithmetic of `float`.

use super::{Exception, Hart, State, status};
use crate::bus::VirtAddr;
use crate::float::{self, Double, Env, Format, Integer, Rounding, Single};
use crate::isa::{F, Float, FloatOp, Precision, Sign, Width, X};

impl Hart {
    pub(super) fn load_float(&mut self, precision: Precision, rd: F, address: VirtAddr) -> Result<(), Exception> {
        Exception::require(self.core.state.status(status::FS))?;
        let value = self.load(address, precision.width().bytes())?;
        self.core.state.set_f(precision, rd, value);
        self.core.state.dirty_floats();
        Ok(())
    }

    pub(super) fn store_float(&mut self, precision: Precision, src: F, address: VirtAddr) -> Result<(), Exception> {
        Exception::require(self.core.state.status(status::FS))?;
        self.store(address, precision.width().bytes(), self.core.state.f[src.index()])
    }
}

enum Outcome {
    Float(u64),
    Integer(u64),
}

impl State {
    pub(super) fn compute(&mut self, float: Float) -> Result<(), Exception> {
        Exception::require(self.status(status::FS))?;
        let rm = float.rm.map_or(0, |rm| if rm == Float::DYNAMIC { self.frm } else { rm });
        let mut env = Env::new(Rounding::from_bits(rm).ok_or(Exception::ILLEGAL)?);
        let outcome = match float.precision {
            Precision::Single => self.evaluate::<Single, Double>(float, &mut env),
            Precision::Double => self.evaluate::<Double, Single>(float, &mut env),
        };
        match outcome {
            Outcome::Float(value) => self.set_f(float.precision, F(float.rd), value),
            Outcome::Integer(value) => self.set_x(X(float.rd), value),
        }
        self.fflags |= env.flags;
        if float.op.dirties() {
            self.dirty_floats();
        }
        Ok(())
    }

    fn evaluate<T: Format, Other: Format>(&self, float: Float, env: &mut Env) -> Outcome {
        let [a, b, c] = [float.rs1, float.rs2, float.rs3].map(|register| self.unboxed::<T>(F(register)));
        let negate = |value: u64, negate: bool| if negate { value ^ T::SIGN } else { value };
        let truth = |value: bool| Outcome::Integer(value.into());
        Outcome::Float(match float.op {
            FloatOp::Add => env.add::<T>(a, b),
            FloatOp::Sub => env.sub::<T>(a, b),
            FloatOp::Mul => env.mul::<T>(a, b),
            FloatOp::Div => env.div::<T>(a, b),
            FloatOp::Sqrt => env.sqrt::<T>(a),
            FloatOp::MulAdd { negate_product, negate_addend } => {
                env.mul_add::<T>(negate(a, negate_product), b, negate(c, negate_addend))
            }
            FloatOp::Inject(Sign::Copy) => a & !T::SIGN | b & T::SIGN,
            FloatOp::Inject(Sign::Negate) => a & !T::SIGN | !b & T::SIGN,
            FloatOp::Inject(Sign::Xor) => a ^ b & T::SIGN,
            FloatOp::Min => env.min::<T>(a, b),
            FloatOp::Max => env.max::<T>(a, b),
            FloatOp::Minimum => env.minimum::<T>(a, b),
            FloatOp::Maximum => env.maximum::<T>(a, b),
            FloatOp::Round { exact } => env.round::<T>(a, exact),
            FloatOp::Convert => env.convert::<Other, T>(self.unboxed::<Other>(F(float.rs1))),
            FloatOp::Constant => float::constant::<T>(float.rs1),
            FloatOp::FromInt { width, signed } => env.from_int::<T>(self.x(X(float.rs1)), integer(width, signed)),
            FloatOp::MoveFromInt => self.x(X(float.rs1)),
            FloatOp::Eq => return truth(env.eq::<T>(a, b)),
            FloatOp::Lt => return truth(env.lt::<T>(a, b)),
            FloatOp::Le => return truth(env.le::<T>(a, b)),
            FloatOp::LtQuiet => return truth(env.lt_quiet::<T>(a, b)),
            FloatOp::LeQuiet => return truth(env.le_quiet::<T>(a, b)),
            FloatOp::Class => return Outcome::Integer(float::classify::<T>(a)),
            FloatOp::ToInt { width, signed } => return Outcome::Integer(env.to_int::<T>(a, integer(width, signed))),
            FloatOp::ToWordModular => return Outcome::Integer(env.to_i32_modular(a)),
            FloatOp::MoveToInt => {
                return Outcome::Integer(float.precision.width().sign_extend(self.f[F(float.rs1).index()]));
            }
        })
    }

    fn unboxed<T: Format>(&self, register: F) -> u64 {
        match self.f[register.index()] {
            bits if T::BITS == 64 => bits,
            bits if bits >= Precision::NAN_BOX => bits & !Precision::NAN_BOX,
            _ => T::CANONICAL_NAN,
        }
    }

    fn set_f(&mut self, precision: Precision, register: F, value: u64) {
        self.f[register.index()] = if precision == Precision::Single { value | Precision::NAN_BOX } else { value };
    }

    pub(super) fn dirty_floats(&mut self) {
        self.set_status(status::FS, status::FS);
    }
}

fn integer(width: Width, signed: bool) -> Integer {
    match (width, signed) {
        (Width::Double, true) => Integer::I64,
        (Width::Double, false) => Integer::U64,
        (_, true) => Integer::I32,
        (_, false) => Integer::U32,
    }
}
