# x in another dtype, rounded once
format: 1
cases:
  - name: float64 to bfloat16 rounds once  # by way of float32, 1 + 2^-8 + 2^-30 becomes a tie and then 1
    op: cast
    dtype: float64
    params: {to: bfloat16}
    inputs: {x: 0x1.01000004p0}
    expect: {out: 1.0078125}

  - name: ties go to even, and a NaN stays one  # truncation would make 0x7f800001 infinite
    op: cast
    dtype: float32
    params: {to: bfloat16}
    inputs: {x: [257, 259, -0, {bits: 0x7f800001}, {bits: 0x7fffffff}]}
    expect: {out: [256, 260, -0, nan, nan]}

  - name: the two ends of float16
    op: cast
    dtype: [float32, float64]
    params: {to: float16}
    inputs: {x: [65519, 65520, 0x1p-25, 0x1.000002p-25]}
    expect: {out: [65504, inf, 0, 0x1p-24]}

  - name: float8_e4m3fn has no infinity, and overflows to NaN
    op: cast
    dtype: float32
    params: {to: float8_e4m3fn}
    inputs: {x: [448, 464, 465, inf, 0x1p-9]}
    expect: {out: [448, 448, nan, nan, 0x1p-9]}

  - name: a tangent is rounded to the result's dtype, and a gradient to the input's
    op: cast
    dtype: float32
    params: {to: bfloat16}
    inputs: {x: 1}
    tangents: {x: 259}
    grad: 0x1.02p0
    expect: {jvp: 260, vjp: {x: 1.0078125}}

  - name: float4_e2m1fn has no infinity and no NaN, and saturates  # OCP MX 1.0, section 5.3.3
    op: cast
    dtype: float32
    params: {to: float4_e2m1fn}
    inputs: {x: [0.25, 0.75, 2.5, 5, 5.5, 7, -inf, -0.1]}
    expect: {out: [0, 1, 2, 4, 6, 6, -6, -0]}

  - name: the two ends of float6_e2m3fn
    op: cast
    dtype: float32
    params: {to: float6_e2m3fn}
    inputs: {x: [0.0625, 0.07, 7.25, 7.75]}
    expect: {out: [0, 0.125, 7, 7.5]}

  - name: the two ends of float6_e3m2fn
    op: cast
    dtype: float32
    params: {to: float6_e3m2fn}
    inputs: {x: [0.03125, 0.04, 26, 30]}
    expect: {out: [0, 0.0625, 24, 28]}

  - name: float8_e8m0fnu is a power of two, with no zero
    op: cast
    dtype: float32
    params: {to: float8_e8m0fnu}
    inputs: {x: [1.4, 1.6, 0x1p-140, 0x1.9p127, inf]}
    expect: {out: [1, 2, 0x1p-127, nan, nan]}

  - name: in float8_e4m3fnuz the pattern of -0 is NaN  # so a negative number that underflows loses its sign
    op: cast
    dtype: float32
    params: {to: float8_e4m3fnuz}
    inputs: {x: [-0, -1e-9, 0x1p-10, 247, 248]}
    expect: {out: [0, 0, 0x1p-10, 240, nan]}

  - name: the top exponent of float8_e5m2fnuz holds numbers
    op: cast
    dtype: float8_e5m2fnuz
    params: {to: float32}
    inputs: {x: [{bits: 0x7c}, {bits: 0x7f}, {bits: 0x80}, {bits: 0x01}]}
    expect: {out: [32768, 57344, nan, 0x1p-17]}
