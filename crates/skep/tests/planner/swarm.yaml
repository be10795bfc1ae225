# The swarm that the goals in goals.json are planned for.
inputs:
  vip: { type: string, default: c3 }
  skus: { type: array, default: [kettle, mug, teapot] }
limits:
  replans: 0
agents:
  customers:
    description: Lists all customers.
    command: [python3, shop.py, customers]
    output_schema: { type: array, items: { type: object, properties: { id: { type: string }, city: { type: string }, email: { type: string }, tier: { enum: [gold, basic] } }, required: [id, city, email, tier], additionalProperties: false } }
  orders:
    description: Lists one customer's orders.
    command: [python3, shop.py, orders]
    input_schema: { type: object, properties: { customer: { type: string } }, required: [customer], additionalProperties: false }
    output_schema: { type: array, items: { type: object, properties: { order: { type: string }, sku: { type: string }, euros: { type: number } }, required: [order, sku, euros], additionalProperties: false } }
  stock:
    description: How many units of a product are in stock.
    command: [python3, shop.py, stock]
    input_schema: { type: object, properties: { sku: { type: string } }, required: [sku], additionalProperties: false }
    output_schema: { type: object, properties: { sku: { type: string }, units: { type: integer } }, required: [sku, units], additionalProperties: false }
  convert:
    description: Converts euros to another currency.
    command: [python3, shop.py, convert]
    input_schema: { type: object, properties: { euros: { type: number }, currency: { enum: [USD, JPY, NOK] } }, required: [euros, currency], additionalProperties: false }
    output_schema: { type: number }
  weather:
    description: Today's weather in a city.
    command: [python3, shop.py, weather]
    input_schema: { type: object, properties: { city: { type: string } }, required: [city], additionalProperties: false }
    output_schema: { type: object, properties: { city: { type: string }, celsius: { type: number }, rain: { type: boolean } }, required: [city, celsius, rain], additionalProperties: false }
  ledger:
    description: One page of the ledger. Pages count from 1.
    command: [python3, shop.py, ledger]
    input_schema: { type: object, properties: { page: { type: integer } }, required: [page], additionalProperties: false }
    output_schema: { type: object, properties: { page: { type: integer }, entries: { type: array, items: { type: number } }, last: { type: boolean } }, required: [page, entries, last], additionalProperties: false }
  courier_a:
    description: Courier A's delivery time to a city. Its service is often down.
    command: [python3, shop.py, courier_a]
    input_schema: { type: object, properties: { city: { type: string } }, required: [city], additionalProperties: false }
    output_schema: { type: object, properties: { days: { type: integer } }, required: [days], additionalProperties: false }
  courier_b:
    description: Courier B's delivery time to a city.
    command: [python3, shop.py, courier_b]
    input_schema: { type: object, properties: { city: { type: string } }, required: [city], additionalProperties: false }
    output_schema: { type: object, properties: { days: { type: integer } }, required: [days], additionalProperties: false }
  audit:
    description: Audits the shop's books.
    command: [python3, shop.py, audit]
  archive:
    description: Files any document under a name.
    command: [python3, shop.py, archive]
    input_schema: { type: object, properties: { name: { type: string }, document: {} }, required: [name, document], additionalProperties: false }
  mail:
    description: Sends an email.
    command: [python3, shop.py, mail]
    input_schema: { type: object, properties: { to: { type: string }, text: { type: string } }, required: [to, text], additionalProperties: false }
  reserve:
    description: Reserves units of a product.
    command: [python3, shop.py, reserve]
    input_schema: { type: object, properties: { sku: { type: string }, units: { type: integer } }, required: [sku, units], additionalProperties: false }
    output_schema: { type: object, properties: { reservation: { type: string } }, required: [reservation], additionalProperties: false }
  release:
    description: Releases a reservation.
    command: [python3, shop.py, release]
    input_schema: { type: object, properties: { reservation: { type: string } }, required: [reservation], additionalProperties: false }
  charge:
    description: Charges a customer's card. It may be declined.
    command: [python3, shop.py, charge]
    input_schema: { type: object, properties: { customer: { type: string }, euros: { type: number } }, required: [customer, euros], additionalProperties: false }
