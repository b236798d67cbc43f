"""The same shop in Flask.

flask -A flask_shop init-db
flask -A flask_shop run
celery -A flask_shop:celery_app worker --beat
celery -A flask_shop:celery_app webhooks portal-link acme
"""

import os
from decimal import Decimal, InvalidOperation

from celery import Celery, Task
from flask import Flask, redirect, request
from flask_sqlalchemy import SQLAlchemy
from shop.keys import API_KEYS, KEYS_PAGE, STAFF_COOKIE

from celery_webhook_batch import generate_secret
from celery_webhook_batch.contrib.flask import api, console, portal
from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks, add_tables, publish, watch

app = Flask(__name__)
database_file = os.path.abspath(os.environ.get("DATABASE_FILE", "flask_shop.sqlite3"))
app.config["SQLALCHEMY_DATABASE_URI"] = os.environ.get("DATABASE_URL", f"sqlite:///{database_file}")
app.register_blueprint(portal, url_prefix="/webhooks")
app.register_blueprint(api, url_prefix="/api")
app.register_blueprint(console, url_prefix="/console")
db = SQLAlchemy(app)
add_tables(db.metadata)
SHOP_URL = os.environ.get("SHOP_URL", "http://127.0.0.1:5000")
PARTNERS = ("acme", "globex", "initech")


class Order(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    partner = db.Column(db.String(20))
    total = db.Column(db.Numeric(10, 2))


class Shipment(db.Model):
    order_id = db.Column(db.ForeignKey(Order.id), primary_key=True)
    status = db.Column(db.String(20), nullable=False)
    order = db.relationship(Order)


# Publishes shipment.created, shipment.updated and shipment.deleted, with no code in the views.
watch(Shipment, "shipment", tenant=lambda shipment: shipment.order.partner, fields=["status"])


class FlaskTask(Task):
    def __call__(self, *args, **kwargs):
        with app.app_context():
            return self.run(*args, **kwargs)


with app.app_context():
    engine = db.engine

celery_app = Celery(app.name, task_cls=FlaskTask)
celery_app.conf.update(
    broker_url=os.environ.get("REDIS_URL", "redis://localhost:6379/0"),
    imports=["celery_webhook_batch"],
    webhook_batch_database=f"{__name__}.engine",
    webhook_batch_event_types={"order.placed": "An order was placed."},
    webhook_batch_product_name="The Shop",
    webhook_batch_portal_url=f"{SHOP_URL}/webhooks/",
    webhook_batch_api_url=f"{SHOP_URL}/api/",
    webhook_batch_api_tenant=f"{__name__}.api_tenant",
    webhook_batch_api_auth="Authorization: Bearer",
    webhook_batch_api_keys_url=f"{SHOP_URL}/keys",
    webhook_batch_console_staff="shop.keys.console_staff",
    webhook_batch_destinations=os.environ.get("DESTINATIONS"),  # Needs the extra aws.
    webhook_batch_portal_frame_ancestors=os.environ.get("FRAME_ANCESTORS"),
    webhook_batch_secret_key=os.environ.get("SECRET_KEY", "for development only"),
    webhook_batch_ca_bundle=os.environ.get("WEBHOOK_CA_BUNDLE"),
    webhook_batch_allowed_networks=["127.0.0.0/8"],  # Only for a local receiver.
)
celery_app.set_default()


def api_tenant(request):
    return API_KEYS.get(request.headers.get("Authorization"))


@app.cli.command("init-db")
def init_db():
    db.create_all()
    url = os.environ.get("WEBHOOK_URL", "http://127.0.0.1:9000")
    secret = os.environ.get("WEBHOOK_SECRET") or generate_secret()
    for name in PARTNERS:
        TenantWebhooks(name, staff=True).create(
            idempotency_key="first", url=f"{url}/{name}", secret=secret
        )


@app.get("/keys")
def keys():
    return KEYS_PAGE


@app.get("/staff-login")
def staff_login():
    """Sign anybody in as staff, which is for development only."""
    response = redirect("/console/")
    response.set_cookie(*STAFF_COOKIE)
    return response


@app.post("/orders")
def place_order():
    if (partner := request.form["partner"]) not in PARTNERS:
        return {"error": "no such partner"}, 404
    try:
        order = Order(partner=partner, total=Decimal(request.form["total"]))
        if not order.total.is_finite():
            raise InvalidOperation
    except InvalidOperation:
        return {"error": "total must be a number"}, 400
    db.session.add(order)
    db.session.flush()
    publish(db.session, "order.placed", {"id": order.id, "total": order.total}, tenant=partner)
    if order.total > 1000:
        db.session.rollback()  # The webhook goes with the order.
        return {"error": "card declined"}, 402
    db.session.commit()
    return {"id": order.id}, 201


@app.put("/orders/<int:order_id>/shipment")
def set_shipment_status(order_id):
    db.get_or_404(Order, order_id)
    if (status := request.form["status"]) not in ("packed", "shipped", "delivered"):
        return {"error": "status must be packed, shipped or delivered"}, 400
    db.session.merge(Shipment(order_id=order_id, status=status))
    db.session.commit()  # Setting the same status again publishes nothing.
    return {"status": status}
