def divide(a, b):
    return a * (1 / b)


def backward(primals, grad, out):
    a, b = primals
    return grad / b, -grad * a / (b * b)


def tangent(primals, tangents):
    (a, b), (da, db) = primals, tangents
    return (da - db * a) / b
