name: support
description: Answers a customer, and sees a refund through to its follow-up.

inputs:
  customer: { type: string, description: Who has signed in. }
  message: { type: string }
  follow_up_after: { type: string, default: 3d }

models:
  default:
    provider: openai
    name: scripted
    base_url: ${{ env.SHOP_URL }}/model
    price: { input: 3, cached: 0.3, output: 15 }

limits: { usd: 0.5 }

triggers:
  payments:
    webhook: { secret: "${{ secrets.PAYMENTS_SECRET }}" }
    key: ${{ event.refund }}

agents:
  shop:
    http:
      base_url: ${{ env.SHOP_URL }}
      operations:
        order:
          path: /customers/{customer}/orders/{order}
          description: Looks one of the customer's orders up by its number.
        request_refund:
          method: POST
          path: /customers/{customer}/orders/{order}/requests/{ticket}
          description: Passes a wish for a refund on to a colleague, who decides.
        requested: { path: "/requests/{ticket}" }
        refund: { method: POST, path: /refunds }
        mail: { method: POST, path: /mail }
  assistant:
    model: default
    instructions: >-
      You help the customers of a shop. Look an order up before you speak of it.
      You cannot grant a refund, only request one.
    # The model neither sees nor sets these arguments, so no message reaches another customer's orders.
    tools:
      - { tool: shop.order, with: { customer: "${{ args.customer }}" } }
      - { tool: shop.request_refund, with: { customer: "${{ args.customer }}", ticket: "${{ args.ticket }}" } }

steps:
  reply:
    agent: assistant
    task: ${{ inputs.message }}
    args: { customer: "${{ inputs.customer }}", ticket: "${{ run.id }}" }
    retry: 3
  request: { agent: shop.requested, args: { ticket: "${{ run.id }}" }, needs: [reply], retry: 3 }
  review:
    when: ${{ steps.request != none }}
    ask: Refund order ${{ steps.request.order }} to ${{ inputs.customer }}? Up to ${{ steps.request.left }} is left of it.
    schema:
      type: object
      required: [amount]
      properties: { amount: { type: number, exclusiveMinimum: 0, maximum: 500 } }
    timeout: 1h
    fallback:
      - ask: Nobody has answered in an hour. Refund order ${{ steps.request.order }}? Up to ${{ steps.request.left }} is left of it.
  # The shop refuses more than is left, so two runs cannot both refund an order.
  refund:
    when: ${{ steps.review.approved | default(false) }}
    agent: shop.refund
    args: { order: "${{ steps.request.order }}", amount: "${{ steps.review.value.amount }}" }
    retry: 3
  paid:
    when: ${{ steps.refund != none }}
    wait: { trigger: payments, key: "${{ steps.refund.id }}" }
    timeout: 2d
  rest: { when: "${{ steps.paid != none }}", sleep: "${{ inputs.follow_up_after }}" }
  follow_up:
    when: ${{ steps.paid != none }}
    needs: [rest]
    agent: shop.mail
    args: { to: "${{ inputs.customer }}", text: "Has your refund of ${{ steps.review.value.amount }} arrived?" }
    retry: 3

result: ${{ steps.reply }}
