a: __PILLAR__A__
b: "$A ${A} $(A) $$"
c: {{ pillar["a"] }}
