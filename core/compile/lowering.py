"""Lanes to LLVM instructions, inside a Numba intrinsic."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from llvmlite import ir

from . import half, host
from .lanes import DTYPES, Lanes, constant, ordered

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
_FLOATS = {
    "f16": ir.IntType(16),
    "f32": ir.FloatType(),
    "f64": ir.DoubleType(),
}  # float16 is kept as its bits
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def scalar_type(type: str) -> Any:
    return I1 if type == "bool" else _FLOATS.get(type) or ir.IntType(int(type[1:]))


class _Splat(ir.Value):  # type: ignore[misc]
    """One constant in every lane. llvmlite's own constants spell out each lane, which is slow."""

    def __init__(self, type: Any, scalar: Any) -> None:
        self.type, self.scalar = type, scalar

    def get_reference(self) -> str:
        return f"splat ({self.scalar})"

    def __str__(self) -> str:
        return f"{self.type} {self.get_reference()}"


class Lowering:
    """Emits a graph for `width` elements at a time. A width of 1 gives scalars, not vectors."""

    address_space = 0

    def __init__(self, builder: Any, width: int = 1) -> None:
        self.builder, self.width = builder, width
        self.values: dict[int, Any] = {}

    def emit(self, roots: Sequence[Lanes]) -> list[Any]:
        for node in ordered(roots, self.values):
            self.values[id(node)] = self.node(node, *(self.values[id(arg)] for arg in node.args))
        return [self.values[id(root)] for root in roots]

    def wide(self, scalar: Any) -> Any:
        return scalar if self.width == 1 else ir.VectorType(scalar, self.width)

    def type(self, name: str) -> Any:
        return self.wide(scalar_type(name))

    def shuffle(self, first: Any, second: Any, places: Sequence[int]) -> Any:
        mask = ir.Constant(ir.VectorType(I32, len(places)), list(places))
        return self.builder.shuffle_vector(first, second, mask)

    def pack(self, scalars: Sequence[Any]) -> Any:
        vector = ir.Constant(ir.VectorType(scalars[0].type, len(scalars)), ir.Undefined)
        for i, scalar in enumerate(scalars):
            vector = self.builder.insert_element(vector, scalar, I32(i))
        return vector

    def unpack(self, vector: Any) -> list[Any]:
        return [self.builder.extract_element(vector, I32(i)) for i in range(vector.type.count)]

    def splat(self, scalar: Any) -> Any:
        one = self.pack([scalar])
        return scalar if self.width == 1 else self.shuffle(one, one, [0] * self.width)

    def pointer(self, address: Any, pointee: Any) -> Any:
        return self.builder.inttoptr(address, pointee.as_pointer(self.address_space))

    def alignment(self, type: str, count: int) -> int:
        return 1

    def intrinsic(self, name: str, type: str, *args: Any) -> Any:
        name = f"llvm.{name}.{'' if self.width == 1 else f'v{self.width}'}{type}"
        module = self.builder.module
        signature = ir.FunctionType(self.type(type), [arg.type for arg in args])
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), args)

    def node(self, node: Lanes, *args: Any) -> Any:
        b, op = self.builder, node.op
        kind = node.args[0].type[0] if node.args else ""
        if op in ("add", "sub") and node.detail and host.processor().has("fma"):
            one = self.hidden_one(node.type)
            return self.intrinsic("fma", node.type, one if op == "add" else b.fneg(one), *args[::-1])
        if op in ("add", "sub", "mul"):
            return getattr(b, "f" + op if kind == "f" else op)(*args)
        if op in _COMPARISONS:
            real = b.fcmp_unordered if op == "ne" else b.fcmp_ordered
            return {"f": real, "i": b.icmp_signed}.get(kind, b.icmp_unsigned)(_COMPARISONS[op], *args)
        if op in ("sqrt", "fma", "rint", "abs"):
            return self.intrinsic("fabs" if op == "abs" else op, node.type, *args)
        if op == "neg" and kind != "f":
            return b.sub(ir.Constant(args[0].type, None), *args)
        simple = {
            "div": b.fdiv if kind == "f" else b.udiv,
            "shr": b.ashr if kind == "i" else b.lshr,
            "shl": b.shl,
            "and": b.and_,
            "or": b.or_,
            "xor": b.xor,
            "not": b.not_,
            "neg": b.fneg,
            "where": b.select,
        }
        return simple[op](*args) if op in simple else getattr(self, f"emit_{op}")(node, *args)

    def hidden_one(self, type: str) -> Any:
        """A 1 that the optimiser cannot see, or it would make a sum of the fma again."""
        b, word, name = self.builder, ir.IntType(int(type[1:])), f"one.{type}"
        if not (ones := [x for x in b.function.entry_basic_block.instructions if x.name == name]):
            with b.goto_entry_block():
                bits = b.bitcast(ir.Constant(scalar_type(type), 1), word)
                hidden = b.asm(ir.FunctionType(word, [word]), "", "=r,0", [bits], False)
                ones = [b.bitcast(hidden, scalar_type(type), name)]
        return self.splat(ones[0])

    def emit_constant(self, node: Lanes) -> Any:
        scalar = ir.Constant(scalar_type(node.type), node.detail)
        return scalar if self.width == 1 else _Splat(self.type(node.type), scalar)

    def emit_view(self, node: Lanes, x: Any) -> Any:
        return self.builder.bitcast(x, self.type(node.type))

    def emit_ready(self, node: Lanes, *values: Any) -> None:
        return None

    def emit_item(self, node: Lanes, items: Sequence[Any]) -> Any:
        return items[node.detail]

    def emit_ptx(self, node: Lanes, exact: Any, *args: Any) -> Any:
        return exact

    def emit_to(self, node: Lanes, x: Any) -> Any:
        b, old, new, type = self.builder, node.args[0].type, node.type, self.type(node.type)
        grows = old == "bool" or DTYPES[new].itemsize > DTYPES[old].itemsize
        if "f16" in (old, new) and {old, new} != {"f16", "f32"}:
            raise TypeError("float16 converts only to and from float32")  # no other way is an instruction
        if "f16" in (old, new) and not host.processor().converts_half:
            inner, given = Lowering(b, self.width), Lanes("argument", old)
            inner.values[id(given)] = x
            return inner.emit([half.widened(given) if old == "f16" else half.narrowed(given)])[0]
        if old == "f16":
            return b.fpext(b.bitcast(x, self.wide(ir.HalfType())), type)
        if new == "f16":
            return b.bitcast(b.fptrunc(x, self.wide(ir.HalfType())), type)
        if old[0] == "f":
            return {"f": b.fpext if grows else b.fptrunc, "i": b.fptosi, "u": b.fptoui}[new[0]](x, type)
        if new[0] == "f":
            return (b.sitofp if old[0] == "i" else b.uitofp)(x, type)
        return (b.trunc if not grows else b.sext if old[0] == "i" else b.zext)(x, type)

    def emit_branch(self, node: Lanes, mask: Any, *usual: Any) -> list[Any]:
        b = self.builder
        word = ir.IntType(self.width)
        before, outside = b.block, dict(self.values)
        with b.if_then(b.icmp_unsigned("!=", b.bitcast(mask, word), word(-1)), likely=False):
            mixed = [b.select(mask, x, y) for x, y in zip(usual, self.emit(node.detail), strict=True)]
            inside = b.block
        self.values = outside  # values computed inside the branch cannot be used after it
        merged = [b.phi(x.type) for x in usual]
        for phi, x, y in zip(merged, usual, mixed, strict=True):
            phi.add_incoming(x, before)
            phi.add_incoming(y, inside)
        return merged

    def emit_lookup(self, node: Lanes, index: Any) -> Any:
        b, element = self.builder, scalar_type(node.type)
        small = len(node.detail) == 128 and node.type[1:] == node.args[0].type[1:] == "64"
        if small and self.width % 8 == 0 and host.processor().has("avx512f"):
            return b.bitcast(self.permuted(memoryview(node.detail).cast("q"), index), self.type(node.type))
        data = ir.Constant(ir.ArrayType(I8, len(node.detail)), bytearray(node.detail))
        name = f"table{hash(node.detail) % 2**64}"
        table = b.module.globals.get(name)
        if table is None:
            table = ir.GlobalVariable(b.module, data.type, name, self.address_space)
            table.initializer, table.global_constant, table.linkage, table.align = data, True, "internal", 64
        return self.gather(b.bitcast(table, element.as_pointer(self.address_space)), index)

    def permuted(self, table: Sequence[int], index: Any) -> Any:
        """A table of 16 words fits two AVX-512 registers, where one instruction looks up eight lanes."""
        b, eight, name = self.builder, ir.VectorType(I64, 8), "llvm.x86.avx512.vpermi2var.q.512"
        permute = b.module.globals.get(name) or ir.Function(
            b.module, ir.FunctionType(eight, [eight] * 3), name
        )
        low, high = (ir.Constant(eight, list(table[i : i + 8])) for i in (0, 8))
        parts = [self.shuffle(index, index, range(i, i + 8)) for i in range(0, self.width, 8)]
        parts = [b.call(permute, [low, part, high]) for part in parts]
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [self.shuffle(x, y, both) for x, y in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def emit_element(self, node: Lanes, table: Any, index: Any) -> Any:
        address = table if self.width == 1 else self.builder.extract_element(table, I32(0))
        return self.gather(self.pointer(address, scalar_type(node.type)), index)

    def emit_row(self, node: Lanes, table: Any, index: Any) -> list[Any]:
        b, width, four = self.builder, self.width, ir.VectorType(scalar_type(node.detail), 4)
        if width == 1:
            return self.unpack(b.load(b.gep(self.pointer(table, four), [b.zext(index, I64)]), align=16))
        start, size = b.extract_element(table, I32(0)), 4 * DTYPES[node.detail].itemsize
        # Store the indices and load them one by one: extracting lanes would occupy the vector units.
        with b.goto_entry_block():
            spill = b.alloca(index.type)
        b.store(b.mul(index, ir.Constant(index.type, [size] * width)), spill)
        b.asm(ir.FunctionType(ir.VoidType(), [spill.type]), "", "r,~{memory}", [spill], True)
        first = b.bitcast(spill, index.type.element.as_pointer())
        places = [b.zext(b.load(b.gep(first, [I32(i)])), I64) for i in range(width)]
        rows = [b.load(self.pointer(b.add(start, place), four), align=16) for place in places]
        while len(rows) > 4:  # join rows four apart, until four vectors hold them all
            both = range(2 * rows[0].type.count)
            rows = [self.shuffle(rows[i], rows[i + 4], both) for i in range(len(rows)) if not i & 4]
        for _ in range(2):  # two perfect shuffles transpose each block of four by four
            rows = [
                self.shuffle(
                    rows[i],
                    rows[i + 2],
                    [j // 4 * 4 + half + j % 4 // 2 + j % 2 * width for j in range(width)],
                )
                for i in (0, 1)
                for half in (0, 2)
            ]
        return rows

    def gather(self, start: Any, index: Any) -> Any:
        b = self.builder
        places = [index] if self.width == 1 else self.unpack(index)
        found = [b.load(b.gep(start, [b.zext(place, I64)])) for place in places]
        return found[0] if self.width == 1 else self.pack(found)

    def emit_load(self, node: Lanes, address: Any) -> list[Any]:
        type, count = node.detail
        pointee, align = ir.VectorType(scalar_type(type), count), self.alignment(type, count)
        places = [address] if self.width == 1 else self.unpack(address)
        rows = [self.unpack(self.builder.load(self.pointer(p, pointee), align=align)) for p in places]
        return rows[0] if self.width == 1 else [self.pack(column) for column in zip(*rows, strict=True)]

    def emit_store(self, node: Lanes, address: Any, *values: Any) -> None:
        vector = self.pack(values)
        align = self.alignment(node.args[1].type, len(values))
        self.builder.store(vector, self.pointer(address, vector.type), align=align)


def _as_words(type: str, count: int) -> bool:
    """PTX moves at most four values at a time, so narrow ones are packed into 32-bit words."""
    return DTYPES[type].itemsize < 4 and DTYPES[type].itemsize * count % 4 == 0


class CudaLowering(Lowering):
    address_space = 1

    def alignment(self, type: str, count: int) -> int:
        size = DTYPES[type].itemsize * count
        return min(16, size & -size)

    def ptx(self, instruction: str, type: str, *args: Any) -> Any:
        registers = {"i16": "h", "float": "f", "double": "d"}
        result = scalar_type(type)
        operands = ", ".join(f"${i}" for i in range(len(args) + 1))
        constraints = "=" + ",".join(registers[str(t)] for t in (result, *(arg.type for arg in args)))
        signature = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.asm(signature, f"{instruction} {operands};", constraints, args, False)

    def node(self, node: Lanes, *args: Any) -> Any:
        op, type = node.op, node.type
        # An explicit rounding mode keeps NVVM and ptxas from fusing a product into a sum.
        if type[0] == "f" and op in ("add", "sub", "mul", "div", "sqrt", "fma"):
            return self.ptx(f"{op}.rn.{type}", type, *args)
        if type[0] == "f" and op in ("neg", "abs", "rint"):
            return self.ptx(f"cvt.rni.{type}.{type}" if op == "rint" else f"{op}.{type}", type, *args)
        if op == "to" and "f16" in (type, old := node.args[0].type):
            return self.ptx(f"cvt{'.rn' if type == 'f16' else ''}.{type}.{old}", type, *args)
        return super().node(node, *args)

    def emit_atomic(self, node: Lanes, mask: Any, address: Any, value: Any) -> None:
        signature = ir.FunctionType(ir.VoidType(), [I64, value.type])
        instruction = f"red.global.{node.detail}.{node.args[2].type} [$0], $1;"
        with self.builder.if_then(mask):
            registers = "l,l" if value.type == I64 else "l,r"
            self.builder.asm(signature, instruction, registers, [address, value], True)

    def emit_load(self, node: Lanes, address: Any) -> list[Any]:
        b, (type, count) = self.builder, node.detail
        if not _as_words(type, count):
            return super().emit_load(node, address)
        part = scalar_type(type)
        words = super().emit_load(Lanes("load", "tuple", (), ("u32", count * part.width // 32)), address)
        return [b.trunc(b.lshr(word, I32(at)), part) for word in words for at in range(0, 32, part.width)]

    def emit_store(self, node: Lanes, address: Any, *values: Any) -> None:
        if not _as_words(node.args[1].type, len(values)):
            return super().emit_store(node, address, *values)
        b, bits = self.builder, values[0].type.width
        placed = [b.shl(b.zext(x, I32), I32(i * bits % 32)) for i, x in enumerate(values)]
        words = [reduce(b.or_, placed[i : i + 32 // bits]) for i in range(0, len(placed), 32 // bits)]
        return super().emit_store(Lanes("store", "void", (node.args[0], constant(0, "u32"))), address, *words)

    def emit_ptx(self, node: Lanes, exact: Any, *args: Any) -> Any:
        return self.ptx(node.detail, node.type, *args)

    def emit(self, roots: Sequence[Lanes]) -> list[Any]:
        for node in ordered(roots, self.values, rare=True):
            if node.op == "ptx":  # mark its exact form as done, so that no code is emitted for it
                self.values.setdefault(id(node.args[0]), None)
        return super().emit(roots)
