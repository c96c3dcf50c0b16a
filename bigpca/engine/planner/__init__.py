"""The planner: pure functions from a matrix's shape and storage, and a memory budget, to a way of doing the work.

`costs` estimates time. `layouts` counts memory and finds the tilings that fit a budget. `fit` plans a fit, and
`single_pass` the other passes. Nothing here reads data.
"""
